"""Branches that are silently wrong if their sides are simply joined, or that would leave a mark."""

import collections
import contextlib
import functools
import types

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tests.support import script

TRAPS, MARKING = {}, []
REFUSED_BY_EXPORT = ["assignment_to_data"]


def trap(model):
    TRAPS[model.__name__] = model if isinstance(model, type) else lambda: model
    return model


@trap
class TensorsThatTheTracerDoesNotKnow(nn.Module):
    def __init__(self):
        super().__init__()
        self.normed, self.unlisted = nn.utils.weight_norm(nn.Linear(3, 3)), [nn.Linear(3, 3)]

    def forward(self, x):
        if x.size(0) < 3:
            x = self.unlisted[0](x)
        return self.normed(x) if x.size(0) > 3 else x


@trap
def identity_of_the_result(x):
    y = x * 2 if x.size(0) < 3 else x
    return x + y if y is not x else x


@trap
def layout_of_the_result(x):
    y = x.t() if x.size(0) > 3 else x * 1
    return y * 2 if y.is_contiguous() else y


@trap
def flag_that_is_compared_with_is(x):
    flag = x.size(0) < 3 and x.size(1) > 2
    return x * 2 if flag is True else x


@trap
def writes_through_views(x):
    y = x * 1
    if x.size(0) > 3:
        y.unbind(1)[0].zero_()
    else:
        y.t().chunk(3)[1].mul_(2)
    return y


@trap
def read_in_a_side_after_a_write_through_a_view(x):
    y = x * 1
    y.t().add_(1)
    return y.sin() if x.size(0) > 3 else y.cos()


@functools.lru_cache(maxsize=None)
def scripted_write():
    def add_one(x):
        x.add_(1)
        return x.sum()

    return script(add_one)


@trap
class WriteByAScriptedFunction(nn.Module):
    def __init__(self):
        super().__init__()
        self.add_one = scripted_write()

    def forward(self, x):
        y = x * 1
        if x.size(0) > 3:
            self.add_one(y)
        return y


@trap
def shape_that_changes_in_place(x):
    y = x * 1
    if x.size(0) < 3:
        y.t_()
    return y.reshape(y.size(0), -1)


@trap
def assignment_to_data(x):
    y = x * 1
    if x.size(0) > 3:
        y.data = y * 2
    return y


@trap
def statistics_of_a_norm(x):
    mean, variance = torch.zeros(3), torch.ones(3)
    if x.size(0) < 3:
        F.batch_norm(torch.cat([x, x + 1]), mean, variance, training=True)
    return x + mean


@trap
def write_to_a_constant(x):
    scale = torch.tensor(2.0)
    if x.size(0) < 3:
        scale += 1
    return x * scale.item()


@trap
def list_that_an_object_holds_too(x):
    if x.size(0) > 3:
        parts = [x]
        holder = types.SimpleNamespace(parts=parts)
    else:
        parts = [x * 3]
        holder = types.SimpleNamespace(parts=parts)
    parts.append(x)
    return sum(holder.parts)


@trap
def lists_that_are_one_on_one_side(x):
    if x.size(0) > 3:
        a, b = [x], [x]
    else:
        a = b = [x * 3]
    a.append(x)
    return sum(b)


@trap
def queues_of_other_lengths(x):
    recent = collections.deque([x], maxlen=1) if x.size(0) > 3 else collections.deque([x * 2], maxlen=3)
    recent.append(x + 1)
    return sum(recent)


@trap
def error_that_is_suppressed(x):
    if x.size(0) < 3:
        with contextlib.suppress(RuntimeError):
            x = x.view(3) + x
    return x


@trap
def axis_that_is_as_long_by_chance(x):
    other = torch.ones(4, 3) + x.sum()
    return x * other.squeeze(0).dim() if x.size(0) == 1 else x


@trap
def axis_that_the_branch_chooses(x):
    axis = x.size(0) - 4 if x.size(0) > 3 else 1
    return x.sum(axis)


@trap
def op_that_onnxruntime_lacks(x):
    return x.double().erf().float() if x.size(0) < 3 else x + 1


@trap
def two_results_with_one_source(x):
    a = b = x
    if x.size(0) < 3:
        a, b = x.sin(), x.cos()
    return a * 2 + b


@trap
def pads_around_inner_branches(x):
    if x.size(0) > 2:
        for _ in range(2):
            x = F.pad(x, (0, 0, 0, 4 - x.size(0) % 4), value=1.0)
            if x.size(0) % 8 == 0:
                x = x * 3
    return x.sum()


@functools.lru_cache(maxsize=None)
def table(scale):
    return torch.arange(1.0) + scale


say = functools.partial(print, flush=True)


class Marked(nn.Module):
    def __init__(self, side, folder):
        super().__init__()
        self.side, self.folder, self.weight = side, folder, nn.Parameter(torch.ones(1))
        self.generators = np.random.default_rng(0), torch.Generator()
        table.cache_clear()
        table(1)

    def forward(self, x):
        if x.size(0) > 5:
            x = x + self.side(self)
        return x * self.weight

    def marks(self):
        states = self.generators[0].bit_generator.state, self.generators[1].get_state().tolist()
        cached = table.cache_info().currsize, table(1).tolist()
        return cached, self.weight._backward_hooks, states, globals().get("SEEN"), list(self.folder.iterdir())


@MARKING.append
def fills_a_cache(model):
    return table(2)


@MARKING.append
def writes_to_a_cached_tensor(model):
    return table(1).add_(1)


@MARKING.append
def adds_a_hook(model):
    return model.weight.register_hook(abs).id


@MARKING.append
def draws(model):
    return model.generators[0].random() + torch.rand(1, generator=model.generators[1])


@MARKING.append
def adds_a_global(model):
    return globals().setdefault("SEEN", 1)


@MARKING.append
def saves(model):
    (model.folder / "seen").touch()
    return 0


@MARKING.append
def prints(model):
    return bool(say("long"))


@trap
def attribute_of_a_tensor(x):
    x = x * 1
    x.scale = 3
    if x.size(0) < 3:
        x = x * 2
    return x * getattr(x, "scale", 1)


@trap
class IdentityInAnotherMethod(nn.Module):
    def attend(self, query, key):
        return query * 3 if query is key else query + key.mean()

    def forward(self, x):
        memory = x
        if x.size(0) < 3:
            memory = x * 2
        return self.attend(x, memory)


@trap
def tensor_as_a_key(x):
    y = x * 2 if x.size(0) < 3 else x
    return y + {x: 1}.get(y, 0)


@trap
class ResultThatMayNeedGradients(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)

    def forward(self, x):
        y = super().forward(x) if x.size(0) < 3 else x
        return y * 2 if y.requires_grad else y


@trap
def length_of_a_legacy_tensor(x):
    count = len(x) + 1 if x.size(0) > 3 else 2
    return x.sum() + torch.LongTensor(count).fill_(1)
