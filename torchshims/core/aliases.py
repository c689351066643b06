"""Names for torch's types. They differ by release and torch is imported late, so each stands for `Any`."""

from typing import Any, Callable

Tensor = Any
Module = Any  # a torch.nn.Module
Packed = Any  # a PackedSequence
DType = Any

Graph = Any  # TorchScript's graph, and its parts
Node = Any
Value = Any
ValueType = Any

FxGraph = Any  # the same for FX
FxNode = Any
FxProxy = Any
FxTracer = Any

Size = Any  # an int in eager code, a 0-dim tensor in a trace, a SymInt in an export
Owner = Any  # a class, module or function of torch's, with attributes that we patch
Passed = Any  # an argument or a result of the user's, which may be anything

Function = Callable[..., Passed]
