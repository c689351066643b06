"""The class that a model's real tensors have while FX traces it. They are the same objects, and work as before.

A call is recorded if it involves a proxy or a tensor that the graph has written to, if it draws random
numbers, or if it changes what the model keeps.
"""

from __future__ import annotations

import operator
import re
from typing import Callable, Mapping, Sequence

import torch

from torchshims.capture import fx_tracing, shadows, trees
from torchshims.capture.shadows import namespaces
from torchshims.capture.values import address, without_overrides
from torchshims.core.aliases import Function, Passed, Tensor
from torchshims.core.calls import Call, Refusal
from torchshims.core.patches import Patches
from torchshims.shims.fx import _ops
from torchshims.shims.fx.fx_constants.ledger import Ledger

_INDEXING: dict[Function, Function] = {
    operator.getitem: torch.Tensor.__getitem__,
    operator.setitem: torch.Tensor.__setitem__,
}
_UNCHANGED_BY_WRITES = set(
    "size shape dim ndim numel dtype device is_cuda requires_grad requires_grad_ __len__ __hash__ __set__".split()
)
_MAY_DRAW = re.compile("rand|normal|uniform|bernoulli|nomial|poisson|dropout|exponential|cauchy|geometric|gumbel|rrelu")


class Watched(torch.Tensor):
    # Python finds these before torch parses the index. `Tensor.__getitem__` itself must never be swapped.
    def __getitem__(self, index: object) -> Passed:
        return _call(operator.getitem, (self, index), {})

    def __setitem__(self, index: object, value: Passed) -> None:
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
    watch = run.state(_Watch)
    watch.shim = patches.name
    run.at_end.append(watch.end)
    shadows.builtin(patches, "type", lambda args: type(args[0]) is Watched, lambda call, tensor: torch.Tensor)
    held = [value for namespace in namespaces.of_run(patches) for value in list(namespace.values())]
    for value in (*held, *run.snapshot.tensors):
        watch.add(value)


def _current() -> _Watch | None:
    run = fx_tracing.TRACER.current()
    return run.state(_Watch) if run and run.state(_Watch).shim else None


def made_by(op: Function, call: Call) -> object:
    """The result of one of torch's functions, whose arguments may hold no watched tensor."""
    return _run(op, call.unchanged, call.args, call.kwargs) if _current() else call.unchanged()


def _call(op: Passed, args: Sequence[object], kwargs: Mapping[str, Passed]) -> Passed:
    def really() -> Passed:
        with without_overrides():
            return (_INDEXING.get(op) or op)(*args, **kwargs)

    if not _current():
        return really()
    ledger, name = fx_tracing.run().state(Ledger), _name(op)
    has_proxy, used = fx_tracing.proxy_in((args, kwargs)) is not None, set(map(address, trees.tensors((args, kwargs))))
    if not has_proxy and name in _UNCHANGED_BY_WRITES:
        return really()
    if has_proxy or used & ledger.written() or any(map(ledger.must_record_write, _targets(op, args, kwargs))):
        ledger.in_graph.update(used)
        return _record(op, args, kwargs)
    ledger.read.update(used)
    return _run(op, really, args, kwargs)


def _run(op: object, really: Callable[[], Passed], args: Sequence[Passed], kwargs: Mapping[str, object]) -> Passed:
    """Make the call for real, and watch its result. One that draws random numbers is recorded after all."""
    before = torch.get_rng_state().tolist() if _MAY_DRAW.search(_name(op)) else None
    result, watch = really(), fx_tracing.run().state(_Watch)
    if before and before != torch.get_rng_state().tolist():
        return _record(op, args, kwargs)
    given = set(map(address, trees.tensors((args, kwargs))))
    for tensor in trees.tensors(result):
        watch.add(tensor)
        if type(tensor) is Watched and address(tensor) not in given:
            fx_tracing.run().state(Ledger).made.setdefault(address(tensor), tensor)
    return result


def _record(op: Passed, args: Sequence[object], kwargs: Mapping[str, Passed]) -> Passed:
    name, tracer, targets = _name(op), fx_tracing.tracer(), _targets(op, args, kwargs)
    if name == "__set__":
        raise Refusal("FX cannot record that a traced value is set as an attribute of a real tensor")
    fx_tracing.TRACER.credit(fx_tracing.run().state(_Watch).shim)
    if op.__name__ == "__get__":
        return fx_tracing.record(tracer, getattr, args[0], name)
    # torch's table lacks `new_ones` and its kin.
    is_method = torch.overrides.is_tensor_method_or_property(op) or name.startswith(("__", "new_"))
    proxy = fx_tracing.record_call(tracer, name if is_method else op, args, kwargs, writes=bool(targets))
    # `self.count += x` stores this, and the model has to keep its own tensor.
    return targets[0] if len(targets) == 1 else proxy


def _name(op: Passed) -> str:
    name = getattr(op, "__name__", "")
    return getattr(op.__self__, "__name__", "") if name == "__get__" else name


def _targets(op: object, args: Sequence[object], kwargs: Mapping[str, Passed]) -> list[Tensor]:
    """The real tensors that a call writes to."""
    in_place = fx_tracing.writes(_name(op), is_operator=op in _INDEXING) or kwargs.get("inplace") is True
    return trees.tensors((args[:1] if in_place else (), kwargs.get("out")))
