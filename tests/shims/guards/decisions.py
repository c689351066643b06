"""Models that stock torch captures silently wrong, each with an example and such an input.

pytest rewrites the asserts of a test module, so the models are here.
"""

import contextlib
import copy
import io
import math
import pickle

import numpy as np
import torch
from torch import nn, randn, tensor

CASES = {}
HIGH, LOW = tensor([[1.0, 0.0]]), tensor([[0.0, 1.0]])
SCALES = {6: 2.0, 8: 3.0}
kept = []


def case(example, other, since="1.9"):
    def add(make):
        given = [each if isinstance(each, torch.Tensor) else randn(each) for each in (example, other)]
        CASES[make.__name__] = make if isinstance(make, type) else lambda: make, given, since
        return make

    return add


rows = case((4, 4), (6, 4))
values = case((4, 4), (4, 4))


@case(torch.ones(2, 4), -torch.ones(2, 4))
def caught_division(x):
    try:
        scale = 1 / (x > 0).sum().item()
    except ZeroDivisionError:
        scale = 0.0
    return x.relu().sum() * scale


@case(-torch.ones(2, 4), torch.ones(2, 4))
def caught_division_on_the_example(x):
    return caught_division(x)


@case(torch.ones(2), -torch.ones(2))
def caught_root(x):
    scale = 5.0
    with contextlib.suppress(ValueError):
        scale = math.sqrt(x.sum().item())
    return x * scale


@case((4, 4), (1, 4))
def caught_division_of_sizes(x):
    try:
        return x / 1 * (1 / (x.size(0) - 1))
    except ZeroDivisionError:
        return x


@rows
def caught_check(x):
    try:
        assert x.size(0) == 4 or x.size(0) == 5
    except AssertionError:
        return -x
    return x


@case(HIGH, LOW)
class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2)])

    def forward(self, x):
        return self.experts[x.mean(0).argmax()](x)


@case(HIGH, LOW)
class FirstLayers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))

    def forward(self, x):
        return self.layers[x.argmax()](x)


class Memory:
    def write(self, value):
        self.value = value

    info = log = write


@rows
def method_called_write(x):
    memory = Memory()
    memory.write(sum(x[i] * i for i in range(x.size(0))))
    return memory.value


@rows
class MethodCalledLog(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory = Memory()

    def forward(self, x):
        self.memory.log(sum(range(x.size(0))))
        return x * self.memory.value


@rows
def printed_into_a_buffer(x):
    text = io.StringIO()
    print(int(x.size(0)), file=text)
    return x * int(text.getvalue())


@rows
def message_that_is_used(x):
    message = f"{x.size(0)}"
    print(message)
    return x * int(message)


@values
class StoredAndRead(nn.Module):
    def forward(self, x):
        self.last = x.numpy().max()
        return x * self.scale()

    def scale(self):
        return float(self.last)


@values
class StoredAndReadByName(nn.Module):
    def forward(self, x):
        self.last = x.numpy().max()
        return x * float(getattr(self, "la" + "st".lower()))


@values
class StoredUnderTwoNames(nn.Module):
    def __init__(self):
        super().__init__()
        self.history = self.recent = []

    def forward(self, x):
        self.history.append(x.numpy().max())
        return x * float(self.recent[-1])


@values
def stored_in_a_global(x):
    kept.append(x.numpy().max())
    return x * float(kept[-1])


@values
def stored_in_a_closure(x):
    most = 0

    def note():
        nonlocal most
        most = x.numpy().max()

    note()
    return x * float(most)


@rows
class SetForTorch(nn.Module):
    def __init__(self):
        super().__init__()
        self.act = nn.LeakyReLU(0.1)

    def forward(self, x):
        if x.size(0) > 5:
            self.act.negative_slope = 0.5
        return self.act(x)


@rows
def warns_and_writes(x):
    y = x.clone()
    if x.size(0) > 5:
        print("long", y.zero_())
    return y


@rows
def leaves_a_loop(x):
    for _ in range(2):
        if x.size(0) > 5:
            break
        x = x + 1
    return x


@case(tensor([-1e9, 1, 2]), tensor([-1e9, 3, 0.5]))
def beside_a_mask(x):
    return torch.from_numpy(np.exp(x.numpy()))


def through_numpy(x):
    return x + torch.from_numpy(np.tanh(x.numpy()))


_image = randn(3, 64, 64)
_image[1, 2, 3] = -1.0  # The pixel that changes must lie where tanh is steep, or the change would not show.
_masked = _image.masked_fill(_image < 0, -math.inf)
_spot = torch.zeros(3, 64, 64).index_put((tensor(1), tensor(2), tensor(3)), tensor(0.01))
for _name, _pair in dict(image=(_image, _image.flip(2)), pixel=(_masked.exp(), _masked.exp() + _spot)).items():
    CASES[f"one_{_name}"] = lambda: through_numpy, list(_pair), "1.9"
CASES["masked_image"] = lambda: through_numpy, [_masked, _masked * 1.01], "1.9"


@case(torch.arange(9000), torch.arange(9000).roll(1))
def many_ids(x):
    return torch.from_numpy(x.numpy() * 2)


@values
def written_array(x):
    array = (x * 2).numpy()
    array[array < 0] = 0
    return torch.from_numpy(array)


@values
def deep_copy(x):
    return copy.deepcopy({"x": x})["x"] * 2


@values
def shallow_copy(x):
    return copy.copy(x) * 2


@values
def pickled(x):
    return pickle.loads(pickle.dumps(x)) * 2


@values
def assigned_data(x):
    y = x * 2
    y.data = y.data.round()
    return y + 1


@values
class AssignedBuffer(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, x):
        self.mean.data = x.mean(0)
        return x - self.mean


@values
def written_constant(x):
    total = torch.tensor([1.0, 2.0])
    total += x.sum()
    return total * 2


@case(torch.ones(4), -torch.ones(4), since="1.13")
def index_by_one_bool(x):
    return x[x.sum() > 0]


@case((4, 4), (1, 4))
def rank_after_squeeze(x):
    y = x.squeeze()
    if y.dim() == 1:
        y = y[None]
    return y.sum(0)


@case((1, 4), (3, 4))
def last_axis_after_squeeze(x):
    return x.squeeze()[..., 0]


@case((1, 4), (3, 4))
def last_size_after_squeeze(x):
    y = x.squeeze()
    return y / y.shape[-1]


@rows
def size_in_a_dict(x):
    return x * {6: 2.0}.get(x.size(0), 1.0)


@case((6, 4), (4, 4))
def size_in_a_table(x):
    return x * SCALES.get(x.size(0), 1.0)


@rows
def shape_in_a_set(x):
    return x * 2 if tuple(x.shape) in {(6, 4)} else x


@rows
def type_of_a_size(x):
    return x * 2 if isinstance(x.size(0), int) and type(x.size(1)) is int else x


@rows
def loop_and_op_on_one_line(x):
    n = x.size(0)
    return sum(x[i] for i in range(n)).expand(n, -1)


@rows
def index_and_op_on_one_line(x):
    n = len(x)
    return [1, 2, 3, 4, 5, 6, 7][n] * x.view(-1, n)


@rows
def legacy_class_of_a_shape(x):
    shape = x.size()
    return x.sum() + torch.FloatTensor(shape).fill_(1).sum(0)


@rows
def split_by_a_size(x):
    first, second = x.split(x.size(0) // 2)[:2]
    return first + second


@case((4, 4), (4, 6))
def stride(x):
    return x.as_strided((x.size(0), 2), (x.stride(0), 1))


@rows
def same_size(x):
    return x * 2 if x.is_same_size(x.t()) else x


@case(tensor([4, 5]), tensor([-4, 5]), since="1.13")
def floor_division(x):
    return x // 3, x >> 1, x.float() // 3


@case(torch.ones(2), tensor([1.0, math.inf]))
def branch_on_finite(x):
    return x * 2 if math.isfinite(x.sum().item()) else torch.zeros_like(x)


class Running(nn.Module):
    def forward(self, x):
        self.mean = self.mean * 0.9 + x.mean(0)
        return self.mean


@rows
class WarmsUp(nn.Module):
    def __init__(self):
        super().__init__()
        self.running = Running()

    def forward(self, x):
        self.running.mean = x[0] * 0
        for _ in range(x.size(0) - 1):
            unused = self.running(x)  # noqa: F841
        return self.running(x)


@rows
class Private(nn.Module):
    def forward(self, x):
        self.__scale = 2.0 if x.size(0) > 4 else 3.0
        return x * self.__scale


@rows
class SetOnBoth(nn.Module):
    def __init__(self):
        super().__init__()
        self.act = nn.LeakyReLU()

    def forward(self, x):
        self.act.negative_slope = 0.1
        if x.size(0) > 5:
            self.negative_slope = 0.5
            self.act.negative_slope = 0.5
        return self.act(x)


@rows
def written_through_a_dict(x):
    y = x * 2
    features = {"y": y}
    if x.size(0) > 5:
        features["y"][0] = 0
    return y


@rows
class SharedSettings(nn.Module):
    def __init__(self):
        super().__init__()
        self.settings = {"head": {"scale": 1.0}}
        self.own = self.settings["head"]

    def forward(self, x):
        self.settings["head"]["scale"] = 2.0 if x.size(0) > 5 else 3.0
        return x * self.own["scale"]


@values
def clipped_in_numpy(x):
    y = x * 2
    array = y.numpy()
    unused = np.clip(array, 0, 1, array)  # noqa: F841
    return y
