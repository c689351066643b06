"""`fold`. Old opsets cannot add into a tensor, so each pixel gathers the patches that cover it."""

from __future__ import annotations

from torchshims.core.aliases import Passed
from torchshims.shims.onnx.onnx_ops.terms import Op, Rule, Term, items


def convert(op: Op, x: Term, size: Passed, kernel: object, *options: object) -> Term:
    sizes, kernels, dilations, paddings, strides = ((items(each) * 2)[:2] for each in (size, kernel, *options))
    is_batched, plans = x.rank == 3, []
    for count, taps, dilation, padding, stride in zip(sizes, kernels, dilations, paddings, strides):
        patches = (op.term(count) + padding + padding - (op.term(taps) - 1) * dilation - 1) / stride + 1
        offsets = op.range(count).unsqueeze(1) + padding - op.range(taps) * dilation
        covers = (offsets > -1) & (offsets % stride).equals(0) & (offsets / stride < patches)
        plans.append((patches, covers, covers.where(op.range(taps) * patches + offsets / stride, 0)))
    batch, channels = x.size(0) if is_batched else 1, x.size(-2) / kernels[0] / kernels[1]
    x = op.Transpose(x.reshape(batch, channels, *kernels, plans[0][0], plans[1][0]), perm=[0, 1, 2, 4, 3, 5])
    x = x.reshape(batch, channels, plans[0][0] * kernels[0], plans[1][0] * kernels[1])
    for axis, (_, covers, places) in enumerate(plans, 2):
        x = covers.unsqueeze(*range(2, 5 - axis)).where(x.gather(axis, places), 0).sum(axis + 1)
    return x if is_batched else x.squeeze(0)


RULE = Rule(["col2im"], convert)
