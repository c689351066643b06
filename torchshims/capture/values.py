"""Between the tensors of a running trace and the values of its graph."""

from __future__ import annotations

import contextlib
from typing import Callable, ContextManager, Iterator, Sequence, TypeVar

import torch

from torchshims.core.aliases import DType, Node, Tensor, Value

Result = TypeVar("Result")


def value_of(tensor: Tensor) -> Value:
    """The graph value of a tensor: a new constant if it is from outside, None if it cannot be one."""
    state = torch._C._get_tracing_state()
    try:
        return torch._C._get_value_trace(tensor) if state else None  # torch would crash.
    except RuntimeError:  # That is an outside tensor that requires grad, for which torch has paused the tracer.
        torch._C._set_tracing_state(state)
        return None


def is_activation(tensor: Tensor) -> bool:
    """Whether a tensor is an input of the trace or computed in it: no parameter, buffer or constant."""
    value = None if isinstance(tensor, torch.nn.Parameter) else value_of(tensor)
    return value is not None and value.node().kind() not in ("prim::Constant", "prim::TracedAttr", "prim::GetAttr")


def constant(tensor: Tensor, before: Node) -> Value:
    """A constant for a tensor that the trace has not seen."""
    value = value_of(tensor)
    value.node().moveBefore(before)
    return value


def tensor_for(value: Value, number: int = 0, shape: Sequence[int] = (), dtype: DType = None) -> Tensor:
    """A tensor that the tracer takes for this value, so that more ops can be recorded on it."""
    with paused():
        tensor = torch.tensor(number, dtype=dtype, device="cpu").expand(tuple(shape))
    torch._C._set_value_trace(tensor, value)
    return tensor


def read(tensor: Tensor, method: Callable[[], Result]) -> Result:
    """Call `item` or `tolist`, without the `resolve_conj` that torch 1.11 records for it and cannot export."""
    value, result = value_of(tensor), method()
    torch._C._set_value_trace(tensor, value)
    return result


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Let torch calls of our own go unrecorded."""
    state = torch._C._get_tracing_state()
    if state is None:
        yield
        return
    torch._C._set_tracing_state(None)
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)


def without_overrides() -> ContextManager[None]:
    """Let a tensor's class make no difference to torch calls of our own."""
    switch = getattr(torch._C, "DisableTorchFunctionSubclass", None) or getattr(torch._C, "DisableTorchFunction", None)
    return switch() if switch else contextlib.nullcontext()


def address(tensor: object) -> int:
    """Of a tensor's storage. It is 0 for an empty or a sparse one, and for what is no tensor."""
    with without_overrides():
        if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided or not tensor.numel():
            return 0
        return int(tensor.data_ptr() - tensor.storage_offset() * tensor.element_size())


def unequal(a: Tensor, b: Tensor) -> Tensor:
    """`a != b`, except that NaN equals NaN."""
    return (a != b) & ((a == a) | (b == b))


def differ(a: Tensor, b: Tensor) -> bool:
    return not a.equal(b) and bool(unequal(a, b).any())
