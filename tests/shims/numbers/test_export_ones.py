import functools
import io

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import torchshims
from tests.support import (
    Wrapped,
    agrees,
    exported,
    install,
    needs,
    randn,
    repairs,
    same,
    to_default_onnx,
    via_default_onnx,
    via_export,
    where_applied,
)
from torchshims.capture import onnx_runtime

pytestmark = [where_applied("export-ones"), pytest.mark.filterwarnings("error:torchshims")]

ONE, *MORE = randn((1, 3, 4), (2, 3, 4), (5, 3, 4))
FIXED = r"Guard failed|to be equal to 1"


def attention():
    layer = nn.MultiheadAttention(4, 2, batch_first=True).eval()
    return holding(lambda x: layer(x, x, x)[0], layer)


def holding(function, layer):
    model = Wrapped(function)
    model.layer = layer
    return model


def right_or_loud(captured, model, *others):
    for args in others:
        try:
            got, wanted = captured(*args), model(*args)
        except Exception:
            continue
        same(got, wanted)


DYNAMIC = {
    "convolution": lambda: nn.Sequential(nn.Conv1d(3, 2, 2), nn.Flatten(), nn.Linear(6, 2)),
    "attention": attention,
    "reshape": lambda: lambda x: x.transpose(0, 1).reshape(-1, 4),
    "size": lambda: lambda x: x.view(x.size(0), -1) / x.size(0),
    "squeeze of a static axis": lambda: lambda x: x[:, :1].squeeze(1),
    "type": lambda: lambda x: x * (2 if isinstance(x.size(0), int) and type(x.size(0)) is int else 3),
    "check": lambda: lambda x: torch._assert(x.size(0) > 0, "empty") or x * 2,
    "mask": lambda: lambda x: x[x > 0],
}


@pytest.mark.parametrize("name", DYNAMIC)
def test_the_axis_stays_dynamic(name):
    model = DYNAMIC[name]()
    repairs("export-ones", lambda: via_export(model, ONE, *MORE), match=FIXED)


@pytest.mark.parametrize("kind", ["named", "bounded", "DYNAMIC"])
def test_a_strict_dim(kind):
    Dim = torch.export.Dim
    dim = Dim.DYNAMIC if kind == "DYNAMIC" else Dim("batch", max=2 if kind == "bounded" else None)
    model = nn.Linear(4, 2)

    def case():
        program = torch.export.export(model, ONE, dynamic_shapes={"input": {0: dim}}, strict=False)
        assert program.example_inputs[0][0] is ONE[0]
        agrees(program.module(), model, ONE, MORE[0])

    repairs("export-ones", case, (ValueError, RuntimeError), match=torchshims.shims.table.SHIMS["export-ones"].error)


def test_a_derived_dim():
    install()
    batch, model = torch.export.Dim("batch"), Wrapped(lambda x, y: torch.cat([x, x]) + y)
    program = torch.export.export(
        model, (torch.ones(1), torch.ones(2)), dynamic_shapes=(({0: batch}, {0: 2 * batch}),), strict=False
    )
    agrees(program.module(), model, (torch.randn(1), torch.randn(2)), (torch.randn(4), torch.randn(8)))


def branch(x):
    if x.size(0) == 1:
        return x * 2
    return x + 1


def write(x):
    x = x + 1
    x.transpose(0, 1).contiguous().add_(1)
    return x


@functools.lru_cache(maxsize=None)
def halved(number):
    return number / 2


SPECIAL = {
    "broadcast": lambda x: x + torch.ones(5, 1, 1),
    "broadcast to 3": lambda x: x + torch.ones(3, 1, 1),
    "squeeze": lambda x: x.squeeze().sum(0),
    "branch": branch,
    "range": lambda x: torch.stack([x[i] * i for i in range(x.size(0))]),
    "is_contiguous": lambda x: x * (2 if x.transpose(0, 1).is_contiguous() else 3),
    "stride": lambda x: x * x.transpose(0, 1).contiguous().stride(0),
    "view": lambda x: x.transpose(0, 1).view(-1),
    "write": write,
    "text": lambda x: x * len(f"{x.size(0)}"),
    "set": lambda x: x * (2 if x.size(0) in {1, 2} else 3),
    "cached float": lambda x: x * halved(x.size(0) / 2),
    "slice": lambda x: x[:2] * x[:2].size(0),
    "unbind": lambda x: x.unbind(0)[-1],
    "check": lambda x: torch._assert(x.size(0) == 1, "one at a time") or x * 2,
}


@pytest.mark.parametrize("guards", [True, False])
@pytest.mark.parametrize("name", SPECIAL)
def test_what_is_special_to_size_one_stays_right(name, guards):
    install(*[] if guards else ["export-ones"], guards=guards)
    model = SPECIAL[name]
    program = exported(model, ONE, *MORE)
    for captured in program.module(), program.run_decompositions().module():
        agrees(captured, model, ONE)
        right_or_loud(captured, model, *MORE)


@pytest.mark.parametrize("model", [lambda x: x * x.squeeze().size(0), lambda x: x * x.squeeze().dim()])
def test_a_shape_after_squeeze_is_the_examples(model):
    install()
    agrees(exported(model, ONE, *MORE).module(), model, ONE)


def test_a_trusted_line_keeps_the_examples_side():
    torchshims.install(strict=True, trust=[f"test_export_ones.py:{branch.__code__.co_firstlineno + 1}"])
    agrees(exported(branch, ONE, *MORE).module(), branch, ONE)


def test_only_the_axis_that_needs_it_is_fixed():
    install()
    via_args = randn((1, 1, 4), (3, 1, 4), (1, 2, 4))
    program = exported(lambda x: x.squeeze(1) * 2, *via_args)
    agrees(program.module(), lambda x: x.squeeze(1) * 2, *via_args[:2])
    with pytest.raises((AssertionError, RuntimeError), match=FIXED):
        program.module()(*via_args[2])


def test_an_example_with_gaps():
    install()
    via_export(lambda x: x.contiguous().view(x.size(0), -1), (torch.randn(1, 3, 8)[:, :, :4],), *MORE)


def test_other_repairs_still_get_their_turn():
    def model(x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=x.size(1) > 1) / len(x)

    install()
    via_export(model, ONE, *randn((2, 5, 4)))


def test_other_shims_still_answer_for_other_sizes():
    install()
    via_export(lambda x: x * (2 if type(int(x.size(1))) is int else 3), ONE, *randn((2, 5, 4)))


def test_the_models_own_error_is_about_its_own_example():
    def model(x):
        return x.view(x.size(0) + 6)

    install()
    with pytest.raises(RuntimeError, match=r"shape '\[7\]' is invalid for input of size 12"):
        exported(model, ONE, *MORE)


def test_a_stored_size_is_the_examples():
    def model(x):
        seen.append((x.size(0), len(x)))
        return x * 2

    seen = []
    install()
    exported(model, ONE, *MORE)
    assert seen == [(1, 1)] and set(map(type, seen[0])) == {int}


def test_no_cache_gets_our_size():
    asked = functools.lru_cache(maxsize=None)(lambda size: size + 1)
    asked(7)
    install()
    exported(lambda x: x * asked(x.size(0).__index__()), ONE, *MORE)
    assert asked.cache_info().currsize == 2


def test_a_cache_that_the_first_attempt_has_filled():
    ones = functools.lru_cache(maxsize=None)(lambda size: torch.ones(size))
    ones(7)
    install()
    program = exported(lambda x: (x * ones(4)).squeeze(), ONE, *MORE)
    agrees(program.module(), lambda x: x.squeeze(), ONE)


def decoder_step(token, mask, past):
    keys = torch.cat([past, token], 1)
    query, key = (each.view(each.size(0), each.size(1), 2, 2).transpose(1, 2) for each in (token, keys))
    mixed = F.scaled_dot_product_attention(query, key, key, mask[:, None, None])
    return mixed.transpose(1, 2).reshape(*token.shape).view(-1, 4), keys


def step(batch, new, past):
    return torch.randn(batch, new, 4), torch.ones(batch, past + new, dtype=torch.bool), torch.randn(batch, past, 4)


def test_a_sum_of_ones_is_fixed():
    """The program would want the mask to be 4 long, since torch takes each part for at least 2."""
    install()
    program = exported(decoder_step, step(1, 1, 1), step(2, 4, 6))
    agrees(program.module(), decoder_step, step(1, 1, 1), step(3, 1, 1))


def test_a_decoder_step():
    install()
    inputs = step(1, 1, 5), step(1, 1, 9), step(3, 1, 4), step(2, 4, 6)
    via_export(decoder_step, *inputs)
    agrees(exported(decoder_step, *inputs).run_decompositions().module(), decoder_step, *inputs)


def test_a_saved_program_can_be_decomposed_without_us():
    install()
    model, file = attention(), io.BytesIO()
    torch.export.save(exported(model, ONE, *MORE), file)
    torchshims.uninstall()
    agrees(torch.export.load(io.BytesIO(file.getvalue())).run_decompositions().module(), model, ONE, *MORE)


def test_onnx_decoder_step():
    install()
    via_default_onnx(decoder_step, step(1, 1, 5), step(1, 1, 9), step(3, 1, 4), step(2, 4, 6))


@pytest.mark.parametrize("name", ["broadcast", "is_contiguous", "write", "text", "branch"])
def test_onnx_is_right_or_loud(name):
    install()
    session = onnx_runtime.Session(to_default_onnx(SPECIAL[name], ONE, *MORE).SerializeToString(), ["input0"])
    agrees(session, SPECIAL[name], ONE)
    right_or_loud(session, SPECIAL[name], *MORE)


@needs("2.9")
def test_onnx_keeps_a_squeeze_that_stock_follows():
    via_default_onnx(lambda x: x.squeeze() * 2, ONE, *MORE)
    install()
    via_default_onnx(lambda x: x.squeeze() * 2, ONE, *MORE)
