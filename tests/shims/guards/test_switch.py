import json
import sys

import pytest
import torch

import torchshims
from tests.support import one_side, python, run, same, states, trace
from torchshims.cli import main


@pytest.mark.parametrize(
    "value, state",
    [("1", "applied"), (' "True" ', "applied"), ("ON", "applied"), ("", "applied"), ("0", None), ("no", None)],
)
def test_the_variable(value, state, monkeypatch):
    monkeypatch.setenv("TORCHSHIMS_GUARDS", value)
    torchshims.install()
    assert states().get("guards") == state


def test_a_value_that_is_neither_yes_nor_no(monkeypatch):
    monkeypatch.setenv("TORCHSHIMS_GUARDS", "ture")
    with pytest.warns(torchshims.ShimWarning, match="TORCHSHIMS_GUARDS='ture'"):
        torchshims.install()
    assert states()["guards"] == "applied"


@pytest.mark.parametrize("value", ["1", "Guards"])
def test_disable_wins(value, monkeypatch):
    monkeypatch.setenv("TORCHSHIMS_DISABLE", value)
    torchshims.install(guards=True)
    assert states()["guards"] == "disabled"


def test_only_and_skip():
    torchshims.install(skip="guards")
    assert "guards" not in states()
    torchshims.install(only="pad-length")
    assert states()["guards"] == "applied"


@one_side
def test_the_last_argument_holds_until_uninstall():
    torchshims.install()
    torchshims.install(guards=False)
    torchshims.install()
    assert "guards" not in states()
    assert trace(lambda x: x * 2 if x.sum() > 0 else x, torch.ones(1))(-torch.ones(1)) == -2
    torchshims.uninstall()
    torchshims.install()
    assert states()["guards"] == "applied"


@pytest.mark.parametrize("value, asked", [("1", {"guards": False}), ("0", {"guards": True}), ("0", {"only": "guards"})])
def test_a_yes_wins_over_a_no(value, asked, monkeypatch):
    monkeypatch.setenv("TORCHSHIMS_GUARDS", value)
    torchshims.install(**asked)
    assert states()["guards"] == "applied"


def test_they_can_be_turned_off_before_torch_is_imported():
    code = """
        import torchshims.auto
        torchshims.install(guards=False)
        import torch
        print(any(record.name == "guards" for record in torchshims.status()))
    """
    assert python(code).stdout.split() == ["False"]


def test_status_and_run(capsys):
    main(["status"])
    assert "Guards are on" in capsys.readouterr().out
    ours = sys.executable, "-m", "torchshims"
    for flag, variable, state in ("--guards", "0", "applied"), ("--no-guards", "1", "off"):
        done = run(*ours, "run", flag, "--", *ours, "status", "--json", TORCHSHIMS_GUARDS=variable)
        assert json.loads(done.stdout)["guards"]["state"] == state


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x * 2 if x.size(0) % 2 else x,
        lambda x: (x.long(), x * 2) if x.sum() < 4 else (x.long(), x),
        lambda x: sum(x[step] for step in range(x.size(0))),
        lambda x: x * sum(x.sum(0, keepdim=True).tolist()),
    ],
)
@one_side
def test_they_work_on_every_release(model):
    example, other = torch.ones(3), torch.ones(4)
    with pytest.raises(AssertionError):
        same(trace(model, (example,))(other), model(other))
    torchshims.install()
    traced = trace(model, (example,))
    same(traced(example), model(example))
    with pytest.raises(Exception, match="torchshims guard: at test_switch.py"):
        traced(other)
