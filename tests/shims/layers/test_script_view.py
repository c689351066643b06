import pytest
import torch
from torch import nn

from tests.shims.scripted import follows, keeps_its_graph
from tests.support import agrees, install, needs, randn, repairs, script, where_applied

pytestmark = where_applied("script-view")


kind = torch.float64  # only its name matters, to the variables that hide it


class View(nn.Module):
    def __init__(self, how):
        super().__init__()
        self.how = how

    def forward(self, x):
        return x.view(self.how)


def literal():
    def model(x):
        bits = x.view(torch.int32)
        # fmt: off
        return bits, (bits  # é
                      .abs().view(  # as floats
                          torch.float
                      ))
        # fmt: on

    follows(model, *randn((2, 3), (), (0, 2)))


def indirect():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.bits_dtype = torch.int32

        def forward(self, x):
            return x.view(self.bits_dtype).view(x.dtype), x.t().view(dtype=torch.int32)

    follows(Model(), *randn((2, 3)))


def named():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.kind = torch.int32

        def forward(self, x, wanted: torch.dtype = torch.int32):
            bits = torch.int32
            return x.view(self.kind), x.view(wanted), x.view(bits)

    follows(Model(), *randn(3, (2, 2)))  # 3 is also the code of int32


def held_by_a_child_or_constant():
    class Model(nn.Module):
        __constants__ = ["kind"]

        def __init__(self):
            super().__init__()
            self.kind, self.child = torch.int32, View(torch.int32)

        def forward(self, x):
            return x.view(self.kind), x.view(self.child.how), self.child(x)

    follows(Model(), *randn(3, (2, 2)))


def other_widths():
    def model(x):
        return x.view(torch.uint8), x.view(torch.int64)

    follows(model, *randn((2, 4), 6))


@pytest.mark.parametrize(
    "case", [literal, indirect, named, held_by_a_child_or_constant, pytest.param(other_widths, marks=needs("1.11"))]
)
def test_the_repair(case):
    repairs("script-view", case)


def test_a_write_to_the_shared_memory_is_refused_with_the_rewrite():
    def model(x):
        x.view(torch.int32).add_(1)
        return x

    install()
    with pytest.raises(RuntimeError, match=r"(?s)x\.clone\(\).*x\.view\(torch\.int32\)"):
        script(model)


def test_a_view_that_an_in_place_op_only_reads():
    def model(x):
        total = torch.zeros_like(x, dtype=torch.int32)
        return total.add_(x.view(torch.int32))

    install()
    follows(model, *randn(3))


def test_a_size_keeps_its_graph():
    def make():
        def model(x):
            half, code = 3, torch.int32
            return x.view(3), x.view(-1), x.view(half), x.view(x.numel()), x.view([3]), x.to(code)

        return model

    keeps_its_graph(make)


def test_a_size_that_is_named_like_a_dtype_stays_a_size():
    class Model(nn.Module):
        __constants__ = ["long"]

        def __init__(self):
            super().__init__()
            self.long = 4  # which is also the code of torch.long

        def forward(self, x):
            n_dtype, any_dtype, y = x.numel(), -1, x.clone()
            y.view(n_dtype).add_(1)
            return x.view(self.long), x.view(n_dtype), x.view(any_dtype), y

    install()
    follows(Model(), *randn((2, 2), (1, 4)))


def test_a_size_that_is_named_like_a_dtype_keeps_its_graph():
    def make():
        def model(x, n_dtype: int):
            per_dtype = x.size(0) * x.size(1)
            return x.view(per_dtype), x.view(n_dtype)

        return model

    keeps_its_graph(make)


def test_modules_of_one_class_may_hold_a_size_and_a_dtype():
    install()
    models = [View(6), View(torch.int32), View(6), nn.Sequential(View(torch.int32), View(6))]
    for scripted, model in zip([script(model) for model in models], models):
        agrees(scripted, model, *randn((2, 3)))


def test_a_size_stays_one_beside_a_dtype_of_its_name():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.child = View(torch.int32)
            self.register_buffer("how", torch.tensor(6))

        def unpacked(self, x):
            _, kind = x.view(1, -1).shape
            return x.view(kind)

        def looped(self, x):
            kind = torch.int32
            x = x.to(kind)
            for kind in [6]:
                x = x.view(kind)
            return x

        def forward(self, x, kind: int = 6):
            """Here it is no `kind: torch.dtype`."""
            return self.child(x).view(self.how), x.view(kind), self.unpacked(x), self.looped(x)

    install()
    follows(Model(), *randn((2, 3)))
