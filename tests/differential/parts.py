"""Classes for the idioms, which cannot define their own."""

import functools

import torch
from torch import nn

from tests.support import script

export = getattr(torch.jit, "export", lambda method: method)


@functools.lru_cache(maxsize=None)
def positions(count):
    return torch.arange(count).reshape(-1, 1, 1)


def last_row(x):
    return [x.size(0) - 1]


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * 2


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.utils.weight_norm(nn.Linear(3, 3))

    @export
    def other(self, x):
        return x + 1

    def forward(self, x):
        return self.layer(x)


class Cache:
    def __init__(self):
        self.keys, self.step = [], 0


class Counted(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.calls.add_(1)
        return x * self.calls


def hooked():
    """A layer whose outputs are kept only in the closures of its hook and of `features`."""
    layer, features = nn.Linear(3, 3), []
    layer.register_forward_hook(lambda layer, inputs, output: features.append(output[:, 0]))
    layer.features = lambda: torch.cat(features)
    return layer


def with_backward_hook():
    layer = nn.Linear(3, 3)
    layer.register_full_backward_hook(lambda layer, into, out: None)
    return layer


def scripted():
    return script(nn.Linear(3, 3))


def _doubled_if_odd(x):
    return x * 2 if x.size(0) % 2 == 1 else x


def _doubled_if_even(x):
    return x if x.size(0) % 2 == 1 else x * 2


def sometimes():
    """On any example, one of the two returns its argument."""
    return script(_doubled_if_odd), script(_doubled_if_even)


@functools.lru_cache(maxsize=None)
def custom_op():
    made = torch.library.custom_op("parts::mean", lambda x: x / len(x), mutates_args=(), schema="(Tensor x) -> Tensor")
    made.register_fake(torch.empty_like)
    return made


def seeded():
    generator = torch.Generator()
    generator.manual_seed(1)
    return generator


def cached_positions():
    """Each model has a cache of its own, so that no capture sees what another left there."""
    return functools.lru_cache(maxsize=None)(lambda steps: torch.arange(steps).float().view(-1, 1, 1))
