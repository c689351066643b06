"""A size that the input's values decide goes on following them, also in a capture that is for one shape."""

import pytest
import torch

import torchshims
from tests.support import follows, needs, script, via_onnx
from torchshims.capture import dependence

pytestmark = needs("1.11")

SELECTIONS = {
    "a mask": lambda x: x[x > 0],
    "a mask with two axes": lambda x: x.view(2, 2)[x.view(2, 2) > 0],
    "nonzero": lambda x: (x > 0).nonzero(),
    "where": lambda x: torch.where(x > 0)[0],
    "a slice": lambda x: x[: (x > 0).sum()],
    "a later op": lambda x: x.masked_select(x > 0).relu()[1:],
}
EXAMPLE, OTHER = (torch.tensor([1.0, -1.0, 2.0, -3.0]),), (torch.tensor([1.0, 1.0, 2.0, 3.0]),)


@pytest.mark.parametrize("name", SELECTIONS)
def test_a_count_follows(name):
    def model(x):
        return x * len(SELECTIONS[name](x)) + int(SELECTIONS[name](x).size(0) / 2)

    torchshims.install(strict=True)
    via_onnx(model, EXAMPLE, OTHER)
    torchshims.install(static=True)
    follows(model, EXAMPLE, OTHER)


def written(x):
    mask = torch.zeros(4, dtype=torch.bool)
    mask[:] = x > 0
    return torch.arange(4.0)[mask]


def positive(x):
    return x[x > 0]


@pytest.mark.parametrize("is_scripted", [False, True])
def test_so_does_one_that_the_graph_hides(is_scripted):
    select = script(positive) if is_scripted else written
    torchshims.install(strict=True)
    via_onnx(lambda x: x * torch.tensor([select(x).size(0)]), EXAMPLE, OTHER)


@needs("2.0")
def test_the_list_has_each_op_that_torch_marks():
    marked = set()
    for schema in torch._C._jit_get_all_schemas():
        space, _, name = schema.name.partition("::")
        op = getattr(getattr(torch.ops.aten, name, None), schema.overload_name or "default", None)
        if space == "aten" and torch.Tag.dynamic_output_shape in getattr(op, "tags", ()):
            marked.add(schema.name)
    assert marked - dependence.SHAPED_BY_VALUES == {"aten::index", "aten::repeat_interleave"}  # These go by argument.
