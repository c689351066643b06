import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tests.shims.packed.packing import batch
from tests.support import follows, install, needs, repairs, same, trace, where_applied
from torchshims.shims.table import SHIMS

pytestmark = where_applied("packed-input")


def packed(*lengths, ordered):
    return pack_padded_sequence(*batch(max(lengths), *lengths), enforce_sorted=ordered)


class Consumer(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRU(3, 4)

    def forward(self, scale, sequence):
        output, state = self.cell(sequence)
        return pad_packed_sequence(output)[0] * scale, state


@pytest.mark.parametrize("ordered, other", [(True, (6, 3)), (False, (1, 6))])
def test_a_module(ordered, other):
    example, other = (torch.ones(1), packed(5, 2, ordered=ordered)), (torch.randn(1), packed(*other, ordered=ordered))
    repairs(
        "packed-input",
        lambda: follows(Consumer(), example, other),
        (RuntimeError, AttributeError),
        SHIMS["packed-input"].error,
    )


def test_a_function_over_a_module_on_another_batch():
    model = Consumer()
    install()
    example, other = ((torch.ones(1), packed(*n, ordered=True)) for n in [(5, 2), (4, 4, 1)])
    follows(lambda scale, sequence: model(scale, sequence), example, other)


def test_a_trace_of_sorted_input_refuses_unsorted():
    install("packed-input")
    traced = trace(Consumer(), (torch.ones(1), packed(5, 2, ordered=True)))
    with pytest.raises(RuntimeError, match="Expected a value of type"):
        traced(torch.ones(1), packed(2, 5, ordered=False))


@needs("2.13")  # older tracers drop a keyword that is a tuple
def test_as_a_keyword_example():
    model, scale, other = Consumer(), torch.randn(1), packed(6, 3, 1, ordered=True)
    install()
    traced = trace(model, example_kwarg_inputs={"sequence": packed(5, 2, ordered=True), "scale": torch.ones(1)})
    same(traced(scale, other), model(scale, other))
