import itertools
import math
import re

import pytest
import torch
import torch.nn.functional as F

import torchshims
from tests.shims.onnx import op_cases
from tests.support import (
    Wrapped,
    agrees,
    extra,
    install,
    leaves,
    needs,
    randn,
    same,
    script,
    to_onnx,
    torch_in,
    trace,
    via_onnx,
    where_applied,
)
from torchshims.capture import onnx_runtime

pytestmark = where_applied("onnx-ops")
NEWEST = 18 if torch_in("2.4") else 17 if torch_in("2.1") else 15  # older rules for 18 are those of 17, and invalid
# On every release, stock torch fails these at opset 11. The docs' table has the rest.
ALWAYS = ["`grid_sample`", "`affine_grid`", "`triu`, `tril`", "`fold`", "bitwise ops on ints", "arithmetic on bools"]


@pytest.fixture(autouse=True)
def runtime():
    extra("onnxruntime")


@pytest.mark.parametrize("name", op_cases.CASES)
def test_it_is_right_at_the_oldest_opset_and_a_new_one(name):
    model = op_cases.CASES[name]
    on_stock = op_cases.is_right(model, 11)
    assert not (on_stock and name in ALWAYS)
    install("onnx-ops")
    op_cases.check(model, 11)
    install()
    op_cases.check(model, NEWEST)
    torchshims.uninstall()
    assert op_cases.is_right(model, 11) == on_stock


ON_EMPTY = {
    "adaptive pooling": lambda x: F.adaptive_avg_pool2d(x.new_ones(x.size(0) * x.size(1), 2, 4, 5), 3),
    "copy_": lambda x: (x * 2).copy_(x + 1),
    "grid_sample": lambda x: F.grid_sample(x.new_ones(x.size(0), 2, 3, 3), x[:, :, None, :2], align_corners=False),
}
if torch_in("1.13"):
    ON_EMPTY["unflatten"] = lambda x: (x.unflatten(2, (2, 3)), x.unflatten(2, (2, -1)), x.unflatten(0, (1, -1)))


EMPTY_EXAMPLES = [(2, 0, 6)], [(2, 0, 6), (3, 0, 6)], [(0, 4, 6), (0, 2, 6)], [(2, 0, 6), (3, 4, 6), (0, 0, 6)]


@pytest.mark.parametrize("shapes, opset", [*itertools.product(EMPTY_EXAMPLES, (11, 14)), ([(3, 4, 6), (2, 0, 6)], 14)])
@pytest.mark.parametrize("name", ON_EMPTY)
def test_empty_tensors(name, shapes, opset):
    """A Reshape of one has killed the process."""
    install()
    via_onnx(ON_EMPTY[name], *randn(*shapes), opset=opset)


def test_repeat_interleave_of_an_empty_tensor():
    install()
    via_onnx(lambda x: x.repeat_interleave(2, 0), *randn((2, 0, 6), (3, 0, 6)))


def test_copy_from_a_source_with_more_axes():
    def model(x):
        y = x[0] * 2
        y[...] = x[:1]
        return y

    install()
    via_onnx(model, *randn((3, 4, 6), (5, 4, 6)), opset=11)


@needs("1.13")
@pytest.mark.parametrize("opset", [11, 14])
def test_a_selection_that_is_empty_only_on_the_example(opset):
    install()
    via_onnx(lambda x: x[x[:, 0] > 0].unflatten(1, (2, 3)), (-torch.ones(4, 6),), (torch.rand(4, 6) + 1,), opset=opset)


def test_what_stock_exports_right_keeps_its_nodes():
    def model(x):
        pooled = F.adaptive_avg_pool2d(x[None], 1), F.max_pool1d(x, 2)
        return pooled, x.permute(1, 0, 2).triu(), (x > 0) & (x < 1), torch.where(x > 0, x, x + x * 2), x.max(x[0])

    def nodes():
        file = to_onnx(Wrapped(model), randn((3, 4, 6))[0], opset_version=14)
        return [(node.op_type, list(node.input), list(node.attribute)) for node in file.graph.node]

    stock = nodes()
    install()
    assert nodes() == stock


@needs("2.0")
def test_an_option_that_is_not_covered_is_refused():
    install()
    with pytest.raises(RuntimeError, match="does not cover dropout"):
        via_onnx(lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5), *randn((3, 4, 6)), opset=11)


OPINFOS = """nn.functional.adaptive_avg_pool1d nn.functional.adaptive_avg_pool2d nn.functional.adaptive_max_pool2d
    nn.functional.grid_sample triu tril maximum minimum broadcast_to nan_to_num bucketize bitwise_and bitwise_xor
    bitwise_not logical_not permute movedim unflatten nn.functional.rms_norm
    nn.functional.scaled_dot_product_attention""".split()


def spoilt(tensor):
    """With an inf and a NaN."""
    flat = tensor.detach().clone().reshape(-1)
    if flat.is_floating_point() and flat.numel() > 3:
        flat[1], flat[-1] = math.inf, math.nan
    return flat.reshape(tensor.shape)


def samples(info):
    """A few, spread over the list."""
    dtype = torch.int64 if "bitwise" in info.name else torch.float32
    found = [each for each in info.sample_inputs("cpu", dtype) if not each.kwargs.get("dropout_p")]
    return itertools.islice(found, 0, None, max(len(found) // 8, 1))


@pytest.mark.parametrize("name", OPINFOS)
@needs("2.4")
def test_torchs_own_samples(name, monkeypatch):
    """With our rule also where torch has one, so that a new release tests what an old one needs."""
    extra("expecttest", "2.13.0", "2.16.0")
    from torch.testing._internal.common_methods_invocations import op_db

    from torchshims.shims.onnx._rules import table
    from torchshims.shims.onnx.onnx_ops.ops import TABLE, bool_arithmetic, pool

    for op, rule in list(TABLE.items()):
        if rule not in (bool_arithmetic.RULE, pool.RULE):  # these build on torch's
            monkeypatch.setitem(TABLE, op, rule._replace(is_wrong=lambda *args: True))
    for op in ["grid_sampler", "bucketize", *(op for op in table.REAL if "adaptive" in op)]:
        monkeypatch.setitem(table.REAL, op, table.REAL[op]._replace(old=table.always))
    info = next(each for each in op_db if each.name == name)
    install("onnx-ops")
    checked = 0
    for sample in samples(info):

        def model(x, sample=sample):
            return leaves(info.op(x, *sample.args, **sample.kwargs))[0]

        try:
            session = onnx_runtime.export(Wrapped(model), [sample.input], opset=11)
        except RuntimeError as error:
            assert re.search("does not cover|not supported|Unsupported", str(error))
            continue
        # With an inf, the kernels of attention differ among themselves.
        for x in (sample.input, spoilt(sample.input))[: 1 if "attention" in name else 2]:
            (got,), want = session(x), model(x)
            same(got.double() / 10, want.double() / 10)
            assert got.dtype == want.dtype
        checked += 1
    assert checked


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_a_trace_whose_scale_factor_follows_can_be_exported(mode):
    def model(x):
        return F.interpolate(x, scale_factor=x.size(2) * 0.1, mode=mode)

    # A ramp, since noise would magnify the rounding of each position.
    (example,), *others = [(torch.linspace(0, 1, h * w).view(1, 1, h, w),) for h, w in [(20, 4), (7, 90), (30, 5)]]
    install("size-arguments")
    traced = trace(Wrapped(model), (example,))
    with pytest.raises(RuntimeError):
        onnx_runtime.export(traced, [example])
    install()
    agrees(onnx_runtime.export(traced, [example]), model, *others)


def test_a_result_from_a_written_constant_keeps_its_dtype():
    def model(x):
        count = torch.tensor(6)
        count += 1
        return x * 2, count * 4.5

    assert to_onnx(Wrapped(model), (torch.ones(2),)).graph.output[1].type.tensor_type.elem_type == 11
    install()
    via_onnx(model, *randn(2, 3))


def whole_copy(x):
    y = torch.zeros_like(x, dtype=torch.long)
    y.copy_(x * 9)
    return y * 0.5


# Each with the release before which stock torch is silently wrong.
CASTS = {
    "int32 and a size": (lambda x: (x * 9).int() + x.size(0), "1.13"),
    "bytes that overflow": (lambda x: (x * 9).abs().byte() + x.size(0) * 100, "1.13"),
    "float32 and a float64 sum": (lambda x: (x.sum(), x * x.double().sum()), "1.13"),
    "float16 and a float32 maximum": (lambda x: x.round().half() * x.round().max(), "2.0"),
    "copy_ of ints": (lambda x: torch.zeros_like(x).copy_((x * 9).long()), "1.12"),
    "copy_ of floats": (whole_copy, "1.12"),
}


@pytest.mark.parametrize("name", CASTS)
def test_the_file_casts_where_eager_does(name):
    model, mended_in = CASTS[name]

    def check():
        via_onnx(model, *randn((2, 3), (3, 4)), opset=12)

    def check_stock():
        if not torch_in(mended_in):
            with pytest.raises(AssertionError):
                check()

    check_stock()
    install("onnx-ops")
    check()
    install()
    check()
    torchshims.uninstall()
    check_stock()


def test_a_list_among_the_outputs_does_not_shift_the_casts():
    def model(x):
        return torch.unbind(x.int()), x.long()

    scripted = script(model)
    stock = to_onnx(scripted, (torch.ones(2, 3),), opset_version=13)
    install("onnx-ops")
    assert to_onnx(scripted, (torch.ones(2, 3),), opset_version=13) == stock
