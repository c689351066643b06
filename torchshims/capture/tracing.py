"""The hook on the tracer, which serves `jit.trace` and the TorchScript-based ONNX exporter."""

from __future__ import annotations

import contextlib
import functools
import threading
from typing import Any, Callable, Iterator, Tuple

from torchshims.capture.graphs import Repair
from torchshims.capture.hook import Capture, Swap
from torchshims.core.patches import Patches

Adapter = Callable[[Any, Any], Tuple[Any, Any]]

_ONNX_ENTRY = "_create_graph_by_tracing"
_adapters: list[tuple[Patches, Adapter]] = []
_repairs: list[tuple[Patches, Repair]] = []
_thread = threading.local()


def during(shim: Patches, swap: Swap, innermost: bool = False) -> None:
    """Have `swap` in place while a trace records. Its wrappers run on the recording thread only."""
    _TRACER.during(shim, swap, innermost)


def before(shim: Patches, adapt: Adapter) -> None:
    """Let `adapt` exchange the callable and the example inputs of each `jit.trace`."""
    during(shim, lambda patches: None)
    shim.join(_adapters, (shim, adapt))


def after(shim: Patches, repair: Repair) -> None:
    """Call `repair` on each graph once the user's code has returned, before torch's passes run."""
    during(shim, lambda patches: None)
    shim.join(_repairs, (shim, repair))


def notes(key: str) -> dict[Any, Any]:
    """A dict that lasts as long as this thread's trace. Outside one, a throwaway."""
    found: dict[Any, Any] = getattr(_thread, "notes", {}).setdefault(key, {})
    return found


def value_of(tensor: Any) -> Any:
    """The graph value of a tensor: a new constant if it is from outside, None if it cannot be one."""
    import torch

    try:
        return torch._C._get_value_trace(tensor)
    except RuntimeError:  # an outside tensor that requires grad
        return None


def is_activation(tensor: Any) -> bool:
    """Whether a tensor is an input of the trace or computed in it: no parameter, buffer or constant."""
    import torch

    value = None if isinstance(tensor, torch.nn.Parameter) else value_of(tensor)
    return value is not None and value.node().kind() not in ("prim::Constant", "prim::TracedAttr", "prim::GetAttr")


def read(tensor: Any, method: Callable[..., Any]) -> Any:
    """`method(tensor)`, without the `resolve_conj` that torch 1.11 records for it and cannot export."""
    import torch

    value, result = value_of(tensor), method(tensor)
    torch._C._set_value_trace(tensor, value)
    return result


def for_onnx() -> bool:
    """Whether this thread's trace came in by the ONNX exporter's entry point."""
    return getattr(_thread, "entry", None) == _ONNX_ENTRY


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Let torch calls of our own go unrecorded."""
    import torch

    state = torch._C._get_tracing_state()
    if state is None:
        yield
        return
    torch._C._set_tracing_state(None)
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)


@contextlib.contextmanager
def outputs_held() -> Iterator[None]:
    """Lets a repair replace a value that the user's code returned: the graph has no outputs yet."""
    import torch

    graph = torch._C._get_tracing_state().graph()
    tensors = [tensor for tensor in _tensors(_thread.result) if value_of(tensor)]
    holder = graph.appendNode(graph.create("prim::TupleConstruct", [value_of(tensor) for tensor in tensors]))
    try:
        yield
    finally:
        for tensor, value in zip(tensors, holder.inputs()):
            torch._C._set_value_trace(tensor, value)
        holder.destroy()


def _hook(patches: Patches) -> None:
    import torch

    for owner, name, position in [  # the position is that of the callable; its inputs come next
        (torch._C.ScriptModule, "_create_method_from_trace", 2),
        (torch._C.ScriptModule, "_create_method_from_trace_with_dict", 2),
        (torch._C, "_create_function_from_trace", 1),
        (torch._C, "_create_function_from_trace_with_dict", 1),
        (torch._C, _ONNX_ENTRY, 0),
    ]:
        # Every release has the first. Without it the tracer has moved, and the hook must fail.
        if hasattr(owner, name) or name == "_create_method_from_trace":
            patches.wrap(owner, name, functools.partial(_enter, name, position))


def _enter(entry: str, position: int, stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if len(args) < position + 2:
        return stock(*args, **kwargs)
    function, inputs = args[position : position + 2]
    for shim, adapt in _adapters[:] if entry != _ONNX_ENTRY else []:
        with shim.guarded():
            function, inputs = adapt(function, inputs)
    return stock(*args[:position], _recorded(function, entry), inputs, *args[position + 2 :], **kwargs)


def _recorded(function: Callable[..., Any], entry: str) -> Callable[..., Any]:
    import torch

    def record(*args: Any, **kwargs: Any) -> Any:
        outer = vars(_thread).copy()
        _thread.notes, _thread.entry = {}, entry
        try:
            with _TRACER.running():
                result = function(*args, **kwargs)
            _thread.result = result
            state = torch._C._get_tracing_state()
            for shim, repair in _repairs[:] if state else []:
                with shim.guarded():
                    repair(state.graph())
            return result
        finally:
            vars(_thread).clear()
            vars(_thread).update(outer)

    # Keeps the signature visible to other shims.
    record.__wrapped__ = function  # type: ignore[attr-defined]
    return record


def _tensors(result: Any) -> Iterator[Any]:
    import torch

    if isinstance(result, torch.Tensor):
        yield result
    elif isinstance(result, (tuple, list, dict)):
        for item in result.values() if isinstance(result, dict) else result:
            yield from _tensors(item)


class _Tracer(Capture):
    def here(self) -> bool:
        import torch

        return super().here() and torch._C._get_tracing_state() is not None


_TRACER = _Tracer(_hook)
