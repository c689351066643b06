"""Ops in terms of plainer torch ops, for both ONNX exporters. Each file has one subject.

A rule takes its op's arguments in the order of the schema. It is recorded like a model, so a size may be a traced
tensor or a symbol: it never branches on one, and gets a Python int only from `tools`.
"""

from torchshims.shims.onnx._rules import (  # noqa: F401
    algebra,
    complex_numbers,
    elements,
    fourier,
    images,
    order,
    reductions,
    scatters,
    shapes,
    special,
)
