"""Before torch 1.3, `arange` takes a size as a constant, by no way that shows as an exit."""

import pytest
import torch
from torch import arange

import torchshims
from tests.shims.guards.routes import guarded, saved
from tests.support import agrees, needs, randn, trace

pytestmark = needs("1.0", "1.3")
EXAMPLE, ALIKE, UNLIKE = randn((3, 4), (2, 4), (3, 6))


def in_memory(model, example, *others):
    """A file that torch 1.0 has saved lacks the guard's message."""
    return trace(model, tuple(example))


def from_another_line(x):
    count = x.shape[1]
    return torch.arange(count).float() + x.sum()


def computed(x):
    return torch.arange(1, x.size(1) + 1).float() + x.sum()


def by_an_imported_name(x):
    return arange(x.size(1)).float() + x.sum()


def imported_and_from_another_line(x):
    count = x.shape[1]
    return arange(count).float() + x.sum()


def into_a_tensor(x):
    count, steps = x.shape[1], torch.zeros(1)
    torch.arange(0, count, out=steps)
    return steps + x.sum()


def by_a_default(x, make=torch.arange):
    return make(x.size(1)).float() + x.sum()


@pytest.mark.parametrize(
    "model",
    [from_another_line, computed, by_an_imported_name, imported_and_from_another_line, into_a_tensor, by_a_default],
)
def test_a_frozen_count_is_guarded(model):
    assert saved(model, EXAMPLE)(*UNLIKE).shape != model(*UNLIKE).shape
    assert "the value" in guarded(in_memory, model, EXAMPLE, ALIKE, UNLIKE)
    torchshims.uninstall()
    assert saved(model, EXAMPLE)(*UNLIKE).shape != model(*UNLIKE).shape


def test_a_constant_that_equals_a_size_is_not():
    def model(x):
        _, _ = x.shape
        return torch.arange(4).float() + x.sum()

    torchshims.install(strict=True)
    agrees(saved(model, EXAMPLE), model, UNLIKE)
