import pytest
import torch
from torch import nn

from tests.support import exported, install, randn, repairs, via_default_onnx, via_export, where_applied

pytestmark = where_applied("export-constants")
INPUTS = (2, 3, 4), (5, 6, 4)


def times(x, count):
    """Python needs the number here."""
    return x * len(range(count))


def written_through_a_view(x):
    table = torch.zeros(3, dtype=torch.long)
    view = table[1:]
    view += 2
    before = table.sum().item()
    table[0] = 3
    return times(x, before * 10 + view.new_ones(1).item() + table.tolist()[0])


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.plain, self.weight = torch.tensor([1, 2]), nn.Parameter(torch.ones(2))
        self.register_buffer("buffer", torch.tensor([1, 2]))

    def forward(self, x):
        return times(x, (self.plain * 2).tolist()[1])


CONSTANT = {
    "axes": lambda x: x.mean(torch.arange(1, x.dim()).tolist()),
    "an index": lambda x: times(x, torch.tensor([2, 3]).prod()),
    "a branch": lambda x: x * 2 if torch.linspace(0, 1, 3).split(2)[1] > 0.5 else x,
    "made like the input": lambda x: times(x, int(x.new_ones(3).sum() + torch.ones_like(x[0, 0]).type_as(x).sum())),
    "writes": written_through_a_view,
    "a plain attribute": Holder(),
}


@pytest.mark.parametrize("name", CONSTANT)
def test_it_is_a_constant(name):
    repairs("export-constants", lambda: via_export(CONSTANT[name], *randn(*INPUTS)), (RuntimeError, TypeError))


def test_in_onnx():
    install("export-constants")
    via_default_onnx(CONSTANT["axes"], *randn(*INPUTS))


def test_an_attribute_that_a_later_write_changes_is_not_frozen():
    class Counting(Holder):
        def forward(self, x):
            total = self.plain.sum().item()
            self.plain.add_(1)
            return x * total

    install()
    program = exported(Counting(), (torch.ones(1),)).module()
    first, second = (program(torch.ones(1)).item() for _ in range(2))
    assert second == first + 2


def statistics(model, x):
    mean = torch.zeros(3)
    nn.functional.batch_norm(x[:, :3], mean, torch.ones(3), training=True)
    return mean


def input_through_a_view(model, x):
    table = torch.zeros(3)
    table.view(1, 3).unbind(1)[0].add_(x.sum())
    return table


@pytest.mark.parametrize(
    "source",
    [
        lambda model, x: x,
        lambda model, x: model.weight,
        lambda model, x: model.buffer,
        lambda model, x: torch.rand(2),
        lambda model, x: torch.ones(2).normal_(),
        lambda model, x: nn.functional.dropout(torch.ones(2)),
        lambda model, x: torch.empty(2),
        lambda model, x: torch.ones(x.size(0)),
        lambda model, x: torch.ones_like(x),
        lambda model, x: torch.add(torch.ones(()), x.sum(), out=torch.zeros(())),
        input_through_a_view,
        statistics,
    ],
)
def test_what_can_change_is_not(source):
    class Model(Holder):
        def forward(self, x):
            return times(x, source(self, x).sum().long().item())

    install()
    with pytest.raises(RuntimeError, match="data-dependent"):
        exported(Model(), *randn(*INPUTS))
