import math
import operator

import pytest
import torch
import torch.nn.functional as F

from tests.support import extra, install, randn, repairs, to_default_onnx, torch_in, via_default_onnx, where_applied

pytestmark = where_applied("export-arithmetic")

MODELS = {
    "floor division": lambda x: x[: -(-x.size(0) // 4)] * ((x.size(0) - 12) // 5),
    "float64": lambda x: x[: math.floor(x.size(0) * 0.7)] * math.ceil(-x.size(0) * 0.7) * math.ceil(x.size(0) / -4),
    "round": lambda x: x[: round(x.size(0) / 4)] * 2,
    "as an op's argument": lambda x: (
        x.repeat_interleave(x.size(0) // 4, -1),
        x.roll(x.size(0) // 2, 0) % (4 / x.size(0)),
        torch.arange(0.5, x.size(0)),
    ),
    "a root, a remainder and a power": lambda x: (
        x.abs() ** exponent(x) / torch.sym_sqrt(x.size(0)) + -x.size(0) / 4 % 2
    ),
}


def exponent(x):
    """Some releases before 2.13 cannot export a power that follows a size, with or without shims."""
    return 1 / x.size(0) if torch_in("2.13") else 0.5


@pytest.mark.parametrize("name", MODELS)
def test_it_gives_pythons_result(name):
    repairs("export-arithmetic", lambda: via_default_onnx(MODELS[name], *randn(9, 90, 10, 14)))


def test_a_power_of_ints_is_computed_in_float64():
    """OpenCV is silently wrong on one of ints."""

    def model(x):
        return x * x.size(0) ** 4

    def ops():
        return [node.op_type for node in to_default_onnx(model, *randn(4, 7)).graph.node]

    assert "Round" not in ops()
    install("export-arithmetic")
    assert ops()[ops().index("Pow") + 1] == "Round"
    via_default_onnx(model, *randn(4, 7, 30))


def test_a_cube_keeps_the_digits_that_float64_lacks():
    install()
    via_default_onnx(lambda x: x[:2] + x.size(0) ** 3 % 7, *randn(4, 300001, 300003))


def test_sizes_that_cannot_be_negative_keep_stocks_graph():
    def ops():
        def model(x):
            return F.max_pool1d(x, 3, 2, 1).flatten()[: x.size(1) // 2] * x.size(1) ** -0.5

        return [node.op_type for node in to_default_onnx(model, *randn((2, 8), (2, 13))).graph.node]

    stock = ops()
    install(guards=torch_in("2.10"))  # Earlier releases fix the size of the pool's result, which gets a guard.
    assert ops() == stock


def test_a_users_rule_wins():
    extra("onnxscript")
    from onnxscript import opset18

    def theirs(a, b):
        return opset18.Max(a, b)

    install()
    file = to_default_onnx(
        lambda x: x * (-x.size(0) // 4), *randn(9, 12), custom_translation_table={operator.floordiv: theirs}
    )
    ops = {node.op_type for node in file.graph.node}
    assert "Max" in ops and "Mod" not in ops
