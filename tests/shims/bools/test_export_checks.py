import contextlib
import math

import pytest
import torch

from tests.support import (
    exported,
    install,
    one_side,
    randn,
    repairs,
    torch_in,
    via_default_onnx,
    via_export,
    where_applied,
)

pytestmark = where_applied("export-checks")
INPUTS = (2, 3), (5, 3)
# pytest would rewrite an `assert` here, so these are compiled as a user's are.
CHECKS = {
    "assert": "assert (x < 99).all(), 'too large'",
    "raise": "if (x > 99).any() or x.isnan().any():\n  raise ValueError(f'bad {[n for n in x.shape[1:]]}')",
    "else": "if x.max() < 99:\n  x = x + 1\n else:\n  print(x)\n  raise ValueError",
    "a chain": "assert -99 < x.min() <= x.max() < 99",
    "builtins": "assert bool(x.min() > -99) and all([x.min() < 99]) and not any([x.max() > 99])",
    "a tensor's items": "assert all(x[0] < 99)",
    "a loop": "for each in x[0]:\n  assert each < 99",
    "a float": "if x.max().item() > 99:\n  raise ValueError",
    "an int": "if x.long().max().item() > 99:\n  raise ValueError",
    "equal": "assert torch.equal(x, x.clamp(max=99)) and x.allclose(x.clamp(max=99), atol=1e-3)",
    "torch's own": "x = torch.distributions.Normal(x, 99 - x).log_prob(x * 2)",
}
if torch_in("2.14"):  # by 2.16, distributions record their checks themselves
    del CHECKS["torch's own"]


def compiled(check, folder):
    path, names = folder / "checked.py", {"__name__": "checked"}
    path.write_text(f"import contextlib, torch\ndef model(x):\n {check}\n return x * 2\n")
    exec(compile(path.read_text(), str(path), "exec"), names)
    return names["model"]


@pytest.mark.parametrize("name", CHECKS)
def test_it_exports_and_still_checks(name, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)  # dynamo turns it off for good
    model = compiled(CHECKS[name], tmp_path)
    repairs("export-checks", lambda: via_export(model, *randn(*INPUTS)), RuntimeError, "data-dependent|aten.equal")
    install()
    with pytest.raises(RuntimeError, match="check of the model has failed|Runtime assertion"):
        exported(model, *randn(*INPUTS)).module()(torch.full((4, 3), 100.0))


def test_the_error_has_the_line_and_the_text_but_no_path(tmp_path):
    install()
    model = compiled("if x.isnan().any():\n  raise ValueError('not a number')", tmp_path)
    with pytest.raises(RuntimeError, match=r"at checked.py:3: if x.isnan\(\).any\(\): not a number"):
        exported(model, *randn(*INPUTS)).module()(torch.full((4, 3), math.nan))


def test_in_onnx(tmp_path):
    install()
    via_default_onnx(compiled("\n ".join(CHECKS.values()), tmp_path), *randn(*INPUTS))


@one_side
def test_an_onnx_file_refuses_a_size_that_a_loop_has_fixed(tmp_path):
    install()
    model = compiled(CHECKS["assert"] + "; x = sum([x[row] for row in range(x.size(0))])", tmp_path)
    with pytest.raises(Exception, match="invalid dimensions"):
        via_default_onnx(model, *randn(*INPUTS))


@pytest.mark.parametrize(
    "branch",
    [
        "if x.sum() > 0:\n  x = x + 1",
        "if x.sum() > 0:\n  if x.size(1) > 9:\n   raise ValueError\n  x = x + 1",
        "assert x.sum() > 0 or x.sum() < 9",
        "assert any([x.sum() > 0, x.sum() < 9])",
        "assert sorted([x.sum(), x.mean()])",
        "try:\n  assert x.sum() > 0\n except AssertionError:\n  return x",
        "if x.sum() > 0:\n  try:\n   raise KeyError\n  except KeyError:\n   return x",
        "if x.sum() > 0:\n  raise StopIteration",
        "with contextlib.ExitStack():\n  assert x.sum() > 0",
        "with contextlib.suppress(AssertionError):\n  assert x.sum() > 0\n  return x",
    ],
)
@one_side
def test_a_real_branch_stays_torchs_error(branch, tmp_path):
    install()
    with pytest.raises(RuntimeError, match="data-dependent"):
        exported(compiled(branch, tmp_path), *randn(*INPUTS))


def test_an_error_that_a_caller_catches_is_a_branch(tmp_path):
    def model(x):
        with contextlib.suppress(Exception):
            return checked(x)
        return x * 2

    checked, large = compiled(CHECKS["assert"], tmp_path), (torch.full((4, 3), 100.0),)
    install()
    via_export(model, *randn(*INPUTS), large)


def test_a_caller_that_only_passes_the_error_on_does_not_matter(tmp_path):
    def model(x):
        try:
            with torch.no_grad():
                return checked(x)
        except TypeError as error:
            raise ValueError from error

    checked = compiled(CHECKS["assert"], tmp_path)
    install()
    via_export(model, *randn(*INPUTS))
