"""The class that a model's real tensors have while FX traces it. They are the same objects, and work as before.

A call is recorded if it involves a proxy, or a tensor that the graph has written to.
"""

from __future__ import annotations

import contextlib
import operator
from typing import Iterator, Mapping, Sequence

import torch

from torchshims.capture import fx_tracing
from torchshims.capture.shadows import namespaces
from torchshims.core.aliases import Function, Passed, Tensor
from torchshims.core.patches import Patches
from torchshims.shims.fx import _ops
from torchshims.shims.fx.fx_constants.ledger import Ledger, memory, plain

_INDEXING: dict[Function, Function] = {
    operator.getitem: torch.Tensor.__getitem__,
    operator.setitem: torch.Tensor.__setitem__,
}
_UNCHANGED_BY_WRITES = set("size shape dim ndim numel dtype device is_cuda requires_grad __len__ __hash__".split())


class Watched(torch.Tensor):
    # Python finds these before torch parses the index. `Tensor.__getitem__` itself must never be swapped.
    def __getitem__(self, index: Passed) -> Passed:
        return _call(operator.getitem, (self, index), {})

    def __setitem__(self, index: Passed, value: Passed) -> None:
        _call(operator.setitem, (self, index, value), {})

    @classmethod
    def __torch_function__(cls, op: Function, types: object, args: Passed = (), kwargs: Passed = None) -> Passed:
        return _call(_ops.unwrapped(op), args, kwargs or {})


class _Watch:
    def __init__(self) -> None:
        self.shim = ""  # its name, while it is on
        self.tensors: list[Tensor] = []

    def add(self, tensor: Passed) -> None:
        if type(tensor) is torch.Tensor and tensor.layout == torch.strided:
            self.tensors.append(tensor)
            tensor.__class__ = Watched

    def end(self) -> None:
        self.shim = ""
        while self.tensors:
            self.tensors.pop().__class__ = torch.Tensor


def begin(patches: Patches) -> None:
    """Watch the tensors that the model holds, or has among its globals."""
    run = fx_tracing.run()
    watch, modules = run.state(_Watch), run.start.snapshot.modules
    watch.shim = patches.name
    run.at_end.append(watch.end)
    held = [value for namespace in namespaces.of_run(patches) for value in list(namespace.values())]
    for function in (run.start.model, *(getattr(type(module), "forward", None) for module in modules)):
        for cell in getattr(function, "__closure__", None) or ():
            with contextlib.suppress(ValueError):  # an empty one
                held.append(cell.cell_contents)
    for value in (*held, *_tensors([vars(module) for module in modules])):
        watch.add(value)


def _current() -> _Watch | None:
    run = fx_tracing.TRACER.current()
    return run.state(_Watch) if run and run.state(_Watch).shim else None


def add_result(result: Passed, arguments: Passed) -> Passed:
    watch = _current()
    if watch:
        given = set(map(memory, _tensors(arguments)))
        for tensor in _tensors(result):
            watch.add(tensor)
            if type(tensor) is Watched and memory(tensor) not in given:
                fx_tracing.run().state(Ledger).made.setdefault(memory(tensor), tensor)
    return result


def _call(op: Passed, args: Sequence[Passed], kwargs: Mapping[str, Passed]) -> Passed:
    watch, name = _current(), getattr(op, "__name__", "")
    is_property = name == "__get__"
    name = getattr(op.__self__, "__name__", "") if is_property else name
    if not watch or not (fx_tracing.proxy_in((args, kwargs)) is not None or _reads_stale(name, (args, kwargs))):
        with plain():
            return add_result((_INDEXING.get(op) or op)(*args, **kwargs), (args, kwargs))
    fx_tracing.TRACER.credit(watch.shim)
    if is_property:
        return fx_tracing.record(fx_tracing.tracer(), getattr, args[0], name)
    is_method = torch.overrides.is_tensor_method_or_property(op) or name.startswith("__")
    writes = fx_tracing.writes(name, is_operator=op in _INDEXING)
    return fx_tracing.record_call(fx_tracing.tracer(), name if is_method else op, args, kwargs, writes)


def _reads_stale(name: str, arguments: Passed) -> bool:
    written = set() if name in _UNCHANGED_BY_WRITES else fx_tracing.run().state(Ledger).written()
    return bool(written) and not written.isdisjoint(map(memory, _tensors(arguments)))


def _tensors(value: Passed, depth: int = 4) -> Iterator[Tensor]:
    if issubclass(type(value), torch.Tensor):
        yield value
    elif depth and issubclass(type(value), (tuple, list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item, depth - 1)
