"""The rules in torch ops, by both exporters, and what holds for any of them."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.shims.onnx.rule_cases import CASES, complex_of, matrices
from tests.support import (
    Wrapped,
    agrees,
    extra,
    install,
    is_close,
    leaves,
    moving_axes,
    needs,
    randn,
    repairs,
    script,
    to_default_onnx,
    to_onnx,
    torch_in,
    via_default_onnx,
    via_onnx,
    where_applied,
)
from torchshims.capture import onnx_runtime

pytestmark = where_applied("onnx-ops")
SHAPES = (3, 4, 6), (5, 7, 6), (2, 3, 6)
NEWEST = 18 if torch_in("2.4") else 17 if torch_in("1.13") else 15


@pytest.fixture(autouse=True)
def runtime():
    extra("onnxruntime")


def close(session, model, inputs):
    """To four digits of each result's size, since some are long sums or quotients."""
    for args in inputs:
        got, wanted = session(*args), leaves(model(*args))
        assert [(each.dtype, each.shape) for each in got] == [(each.dtype, each.shape) for each in wanted]
        far = [place for place, pair in enumerate(zip(got, wanted)) if not is_close(*pair, rtol=1e-4, atol=1e-4)]
        assert not far, f"results {far} on {args[0].shape}"


def by_torchscript(model, opset=None, shapes=SHAPES):
    inputs = randn(*shapes)
    dynamic = {(0, axis) for axis in moving_axes(inputs[0], inputs)[0]}
    close(onnx_runtime.export(Wrapped(model), inputs[0], dynamic, opset), model, inputs)


@pytest.mark.parametrize("opset", [11, NEWEST])
@pytest.mark.parametrize("name", CASES)
def test_by_the_torchscript_based_exporter(name, opset):
    repairs("onnx-ops", lambda: by_torchscript(CASES[name], opset), BaseException)


@pytest.mark.parametrize("name", CASES)
def test_with_no_dynamic_axis(name):
    install()
    by_torchscript(CASES[name], shapes=SHAPES[:1] * 2)


# Some releases before 2.13 fail on these outside our rules. A file that they do make has to be right.
BEYOND_OLDER_EXPORTERS = {
    "order": "torch.export cannot trace quantile",
    "options of reductions": "torch cannot tell the size of a slice of a dynamic axis",
    "linear systems": "torch cannot tell the size of a slice of a dynamic axis",
    "a write to a spectrum": "torch's own product with a complex constant gives an invalid file",
}


@needs("2.8")
@pytest.mark.parametrize("name", CASES)
def test_by_the_default_onnx_exporter(name):
    install()
    inputs = randn(*SHAPES)
    try:
        session = onnx_runtime.Session(to_default_onnx(CASES[name], *inputs).SerializeToString(), ["input0"])
    except Exception:
        if name in BEYOND_OLDER_EXPORTERS and not torch_in("2.13"):
            pytest.skip(BEYOND_OLDER_EXPORTERS[name])
        raise
    close(session, CASES[name], inputs)


@needs("2.4")
def test_a_decomposition_follows_an_axis_whose_example_has_size_one():
    install()
    via_onnx(lambda x: (x.diff(), torch.logaddexp(x, x * 2), x.fliplr()), *randn((1, 4), (3, 5)))


@needs("2.4")
@pytest.mark.parametrize(
    "model", [lambda x: torch.kron(x, x), pytest.param(lambda x: torch.vander(x), marks=needs("2.5"))]
)
def test_a_size_that_a_composite_kernel_fixes_is_checked(model):
    install()
    session = onnx_runtime.export(Wrapped(model), randn(3)[0])
    agrees(session, model, *randn(3))
    with pytest.raises(Exception, match="broadcast|invalid expand shape"):
        session(torch.randn(4))


@needs("1.12")
@pytest.mark.parametrize(
    "clamp",
    [
        lambda n, x: n.clamp(-1.5, 2),
        lambda n, x: n.clamp_min(0.5),
        lambda n, x: n.clamp_max(x),
        lambda n, x: torch.clip(n, max=x.size(0) / 2),
    ],
)
def test_a_bound_that_widens_the_dtype(clamp):
    repairs("onnx-ops", lambda: by_torchscript(lambda x: clamp((x * 9).long(), x), 13), BaseException)


def test_a_matrix_of_another_size_is_refused():
    install()
    session = onnx_runtime.export(Wrapped(torch.linalg.inv), [matrices(torch.randn(2, 3, 3))])
    with pytest.raises(Exception, match="broadcast"):
        session(torch.eye(4)[None])


@needs("1.13")
def test_dft_is_used_where_the_opset_has_it():
    install()
    files = (to_onnx(Wrapped(lambda x: torch.fft.rfft(x).abs()), randn(8)[0], opset_version=n) for n in (16, 17))
    assert ["DFT" in {node.op_type for node in file.graph.node} for file in files] == [False, True]


def test_a_complex_weight():
    class Spectral(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(4, dtype=torch.complex64))

        def forward(self, x):
            return torch.fft.irfft(torch.fft.rfft(x) * self.weight)

    install()
    via_onnx(Spectral(), *randn(*SHAPES))


@pytest.mark.parametrize(
    "model, example, reason",
    [
        (complex_of, randn(SHAPES[0])[0], "cannot return a complex tensor"),
        (lambda z: z.abs(), None, "cannot take a complex input"),
        (lambda x: complex_of(x).tan().real, randn(SHAPES[0])[0], "no rule for tan"),
        (lambda x: torch.linalg.inv(x), randn((65, 65))[0], "more than 64 rows"),
    ],
)
def test_what_has_no_rule_is_refused_by_name(model, example, reason):
    install()
    with pytest.raises(RuntimeError, match=reason):
        to_onnx(Wrapped(model), example or (complex_of(torch.randn(SHAPES[0])),), opset_version=13)


def test_a_users_rule_wins_over_one_that_mends_torchs():
    torch.onnx.register_custom_op_symbolic(
        "aten::atan2" if torch_in("1.13") else "::atan2", lambda g, y, x: g.op("Add", y, x), 13
    )
    try:
        install()
        file = to_onnx(Wrapped(lambda x: torch.atan2(x, x)), randn(3)[0], opset_version=13)
    finally:
        torch.onnx.unregister_custom_op_symbolic("aten::atan2" if torch_in("1.13") else "::atan2", 13)
    assert [node.op_type for node in file.graph.node] == ["Add"]


IN_HALF = {
    "attention": lambda x: F.scaled_dot_product_attention(x * 200, x * 200, x),
    "adaptive pooling": lambda x: F.adaptive_avg_pool1d(x.abs() * 1e3 + 3e4, 4),
    "grid_sample": lambda x: F.grid_sample(x.repeat(1, 1, 700)[None], x[None, ..., :2].tanh(), align_corners=False),
    "rms_norm": lambda x: F.rms_norm(x * 1e-2, (6,)),
}


@needs("2.8")
@pytest.mark.parametrize("name", IN_HALF)
def test_on_a_runtime_that_computes_in_float16(name):
    """onnxruntime would compute in float32."""
    from onnx.reference import ReferenceEvaluator

    install()
    x, model = torch.randn(SHAPES[0]).half(), IN_HALF[name]
    file = to_onnx(Wrapped(model), (x,), input_names=["x"], opset_version=13)
    (got,) = ReferenceEvaluator(file).run(None, {"x": x.numpy()})
    eager = (
        model(x)
        if name != "grid_sample"
        else F.grid_sample(
            x.repeat(1, 1, 700)[None].float(), x[None, ..., :2].tanh().float(), align_corners=False
        ).half()
    )
    assert torch.allclose(torch.from_numpy(got), eager, rtol=1e-2, atol=1e-2)


@needs("2.8")
def test_narrow_dtypes_give_valid_files():
    import onnx

    install()
    x = torch.randn(SHAPES[0])
    files = [
        to_onnx(Wrapped(lambda x: x.permute(1, -1, 0)), (x.bfloat16(),), opset_version=13),
        to_default_onnx(lambda x: x.kthvalue(2)[0], (x.bfloat16(),)),
    ]
    for file in files:
        onnx.checker.check_model(file, full_check=True)
    via_default_onnx(lambda x: x.to(torch.int8) ** x.size(0), *randn((2, 3), (3, 3)))


@needs("2.8")
def test_batch_norm_in_training_mode():
    install()
    inputs = [(torch.randn(size, 4, 6), *torch.rand(4, 4).unbind()) for size in (3, 5)]
    via_default_onnx(lambda *given: F.batch_norm(given[0], *map(torch.clone, given[1:]), training=True), *inputs)
    via_default_onnx(
        lambda x: F.batch_norm(x, x[0, :, 0] * 1, x[0, :, 1].abs(), training=True), *randn((3, 4, 6), (5, 4, 6))
    )


def test_unpooling():
    install()
    by_torchscript(lambda x: F.max_unpool2d(*F.max_pool2d(x[None], 2, return_indices=True), 2), 11)


def test_an_einsum_of_complex_operands():
    install()
    by_torchscript(lambda x: torch.einsum("brm,bsm,brm->bs", *map(complex_of, (x, -x, x + 1))).abs(), 12)


def test_istft_of_a_dynamic_length():
    def model(x):
        spectrum = torch.stft(x.flatten(1), 8, 3, window=torch.ones(8), return_complex=True)
        return torch.istft(spectrum, 8, 3, window=torch.ones(8), length=x.size(1) * 6 - 1)

    install()
    by_torchscript(model)


def test_a_branch_may_give_a_complex_tensor():
    def model(x):
        z = torch.fft.rfft(x)
        if x.size(0) > 3:
            z = z[1:] * z[:1]
        return z.abs()

    install()
    via_onnx(model, *randn(*SHAPES))


def cut_or_not(z):
    return z[1:] if z.size(0) > 3 else z


@needs("1.13")
def test_so_may_a_scripted_branch():
    install()
    via_onnx(lambda x: torch.view_as_real(script(cut_or_not)(complex_of(x))), *randn(*SHAPES))


EXPORTERS = pytest.mark.parametrize("via", [via_onnx, pytest.param(via_default_onnx, marks=needs("2.8"))])


@EXPORTERS
def test_as_strided_reads_the_memory_of_a_transposed_tensor(via):
    def model(x):
        y = (x * 2).transpose(0, 1)
        return y.as_strided((2, 3), (1, 6)), y[None].relu().as_strided((2, 3), (1, 6), 2)

    repairs("onnx-ops" if via is via_onnx else "export-ops", lambda: via(model, *randn(*SHAPES)), AssertionError)


@EXPORTERS
def test_as_strided_of_a_slice_is_right_or_refused(via):
    install()
    inputs = randn((3, 4), (5, 4))
    via(lambda x: ((x * 2)[1:].as_strided((2, 2), (4, 1)), (x * 2)[:2].as_strided((2, 2), (4, 1), 1)), *inputs)
    for model in (lambda x: (x * 2)[:, :2].as_strided((2, 2), (4, 1)), lambda x: (x * 2)[1:].as_strided((2,), (4,), 1)):
        with pytest.raises(RuntimeError, match="cannot read a slice"):
            via(model, *inputs)
