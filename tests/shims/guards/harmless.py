"""Models that are right on stock torch, though a value leaves the graph. Each has an example and other inputs.

pytest rewrites the asserts of a test module, so the models are here.
"""

import logging
import math
import sys
import warnings

import numpy as np
import torch
from torch import nn, randn, tensor

CASES, REJECTED = {}, {}
log = logging.getLogger(__name__)
activations, tables = {}, {}


def case(*given, rejected=None):
    def tensors(each):
        return tuple(part if isinstance(part, torch.Tensor) else randn(part) for part in each)

    def add(make):
        inputs = [
            tensors(each if isinstance(each, list) else [each])
            for each in (*given, given[0] if rejected is None else rejected)
        ]
        CASES[make.__name__] = make if isinstance(make, type) else lambda: make, inputs[:-1]
        if rejected is not None:
            REJECTED[make.__name__] = inputs[-1]
        return make

    return add


rows = case((4, 4), (6, 4), (1, 4))


@rows
class KeepsAttention(nn.Module):
    def forward(self, x):
        weights = (x @ x.t()).softmax(-1)
        self.attention = weights.detach().cpu().numpy()
        return weights @ x

    def plot(self):
        return self.attention.T


@rows
class KeepsStatistics(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.history, self.stats, self.seen = None, [], {}, 0

    def forward(self, x):
        self.last = x.mean().item()
        self.history.append(x.sum(0).tolist())
        self.stats["norm"] = float(np.linalg.norm(x.numpy()))
        log.debug("so far %s", self.history)
        return x * 2


@rows
class Hooked(nn.Module):
    def __init__(self):
        super().__init__()
        self.act, kept = nn.ReLU(), []

        def hook(module, args, y):
            activations["act"] = y.detach().numpy()

        self.act.register_forward_hook(hook)
        self.act.register_forward_hook(lambda module, args, y: kept.append(y.numpy().copy()))

    def forward(self, x):
        return self.act(x)


def describe(x):
    return f"{x.size(0)} rows, of mean {x.mean():.3f}"


@rows
def messages(x):
    message = f"batch of {x.size(0)}"
    message += " and more"
    log.debug(message)
    log.info(describe(x))
    sys.stderr.write("%d\n" % x.size(0))  # noqa: UP031
    print([row.sum().item() for row in x], x)
    return x * 2


@rows
def only_warns(x):
    if x.size(0) > 5:
        warnings.warn("long input", stacklevel=1)
    elif len(x) == 1:
        log.warning("one row")
    return x * 2


@rows
def logs_each_row(x):
    for place in range(x.size(0)):
        log.debug("row %d", place)
    return x * 2


@rows
def cache_by_size(x):
    key = x.size(0), x.size(1)
    if key not in tables:
        tables[key] = torch.arange(x.size(0))[:, None]
    return x + tables[key]


@rows
def squeezed_result(x):
    return x.sum(1, keepdim=True).squeeze(1) * 2


def check(holds, message):
    if not holds:
        raise ValueError(message)


@case((4, 4), (6, 4), rejected=(4, 5))
def message_of_a_check(x):
    check(x.size(1) == 4, f"got {x.size(0)} x {x.size(1)}")
    return x * 2


@case((4, 4), (4, 4), rejected=tensor([[math.nan] * 4] * 4))
def finite(x):
    if not math.isfinite(x.sum().item()):
        raise ValueError("diverged")
    return x * 2


@case([(4, 4), (4, 4)], [(4, 4), (1, 4)], rejected=[(1, 4), (4, 4)])
def second_of_two(x, mask):
    assert mask.size(0) == 1 or mask.size(0) == x.size(0)
    return x * mask


@case((4, 4), (6, 4), (2, 4), rejected=(5, 4))
def first_of_three(x):
    assert x.size(0) == 4 or len(x) == 6 or 1 < x.size(0) < 3, "rows"
    return x * 2


@case((4, 4), (6, 4), rejected=(5, 4))
def among(x):
    if x.size(0) not in (4, 6):
        raise ValueError(f"{x.size(0)} rows")
    return x * 2


@case((4, 4), (6, 4), rejected=(5, 4))
def among_shapes(x):
    assert tuple(x.shape) in [(6, 4), (4, 4)]
    return x * 2


@case((6, 4), (4, 3), (7, 4), rejected=(6, 3))
def nested(x):
    if x.size(0) > 5:
        assert x.size(1) == 4
    return x * 2


@case((4, 4), (6, 4), (6, 3), rejected=(4, 3))
def both(x):
    if x.size(0) < 5 and x.size(1) < 4:
        raise ValueError("too small")
    return x * 2


@case((6, 4), (4, 3))
def flag_of_a_check(x):
    is_long = bool(x.size(0) > 5)
    if is_long:
        assert x.size(1) == 4
    return x * 2


def validate(x):
    if x.size(0) < 5:
        return
    assert x.size(1) == 4


@case((6, 4), (4, 3))
def early_return_of_a_check(x):
    validate(x)
    return x * 2


@case((4, 4), (0, 4))
def skipped_part(x):
    assert x.size(0) == 0 or x.max() < 100
    return x * 2


@case([(2, 4), tensor([1, 2])], [(3, 4), tensor([3, 2, 4])])
def each_length(x, lengths):
    assert max(lengths.tolist()) <= x.size(1)
    assert all(length > 0 for length in lengths)
    for length in lengths:
        assert length < 9
    return x * lengths[:, None]


@rows
class NamesClash(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = KeepsAttention()

    def forward(self, x):
        attention = self.inner(x)
        self.attention = attention.numpy()
        self.mean = x.mean(0).tolist()
        if x.size(0) > getattr(self, "most", 5):
            warnings.warn(UserWarning("long input"), stacklevel=1)
        return attention - x.mean()


@case((6, 4), (3, 4))
def conditional_check_of_data(x):
    if x.size(0) > 4:
        assert torch.ones_like(x).sum() > 16
    return x * 2


class Announced(nn.Module):
    def forward(self, x):
        print("run")
        return x.sum()


class ChecksAChild(nn.Module):
    def __init__(self):
        super().__init__()
        self.child = Announced()

    def forward(self, x):
        assert self.child(x) in (1, 2)
        return x * 2
