"""The hyperbolic functions, which ONNX has under the same names."""

import torch

from torchshims.shims.onnx.onnx_ops.terms import Op, Rule, Term


def convert(op: Op, x: Term) -> Term:
    wide = torch.float64 if op.dtype == torch.float64 else torch.float32
    return op.add(op.name.replace("arc", "a").title(), [x.to(wide)]).to(op.dtype)


RULE = Rule("sinh cosh asinh acosh atanh arcsinh arccosh arctanh".split(), convert)
