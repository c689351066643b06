"""Neither ONNX exporter has a rule for a library's own op, even if that is written in torch ops.

Symptom: "ONNX export failed on an operator with unrecognized namespace", or "No ONNX function found".
Cause: `torch.library.custom_op` hides its Python body from every capture. So once an exporter has failed on such an op,
we capture again and call the body.
"""

from __future__ import annotations

import functools
import importlib
import sys
import traceback
from typing import Callable, Iterator, NoReturn

import torch

from torchshims.capture import exporting, graphs, probing, tracing, trees
from torchshims.capture.hook import Capture
from torchshims.capture.retry import Fact, Plan
from torchshims.core import frames
from torchshims.core.aliases import Passed, Tensor, Value
from torchshims.core.calls import Call, Refusal
from torchshims.core.patches import Patches

_HOME = "torch._library.custom_ops"


def apply(patches: Patches) -> None:
    def serve(capture: Capture) -> None:
        capture.examine(patches, functools.partial(_examine, capture))
        capture.during(patches, functools.partial(_swap, capture), when=functools.partial(_wanted, capture))

    serve(tracing.TRACER)
    exporting.if_supported(patches, lambda: serve(exporting.EXPORTER))


def _examine(capture: Capture, error: BaseException | None) -> None:
    text = ""
    while error is not None:
        if "namespace {op_name}" in str(error):  # Some releases fail to fill that in. The frame that raises has it.
            stack = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
            text += "".join(f"'{frame.f_locals['ns_op_name']}'" for frame in stack if "ns_op_name" in frame.f_locals)
        text, error = text + str(error), error.__cause__
    # A second kernel may do something else on the model's device.
    known = (name for name, op in sys.modules[_HOME].OPDEFS.items() if len(op._backend_fns) == 1)
    found = [
        name for name in known if f"{name}." in text or f"'{name}'" in text or f"op='{name.replace('::', '.')}'" in text
    ]
    if found and "ONNX" in text:
        capture.run().report(Fact.CUSTOM_OP, *found)


def _wanted(capture: Capture, plan: Plan) -> frozenset[str]:
    """The TorchScript-based exporter does not fail on an op that only writes to its arguments. It leaves it out."""
    known = getattr(sys.modules.get(_HOME), "OPDEFS", {}) if capture is tracing.TRACER and tracing.for_onnx() else {}
    schemas = {name: op._opoverload._schema for name, op in known.items()}
    return plan.custom_ops | {name for name, schema in schemas.items() if schema.is_mutable and not schema.returns}


def _swap(capture: Capture, patches: Patches) -> None:
    run = capture.current()  # There is none in a dry run.
    names = _wanted(capture, run.plan) if run else frozenset()
    for kind in torch._ops.OpOverload, torch._ops.OpOverloadPacket:
        patches.hook(kind, "__call__", functools.partial(_call, capture, names.__contains__))


def _call(capture: Capture, is_wanted: Callable[[str], bool], call: Call) -> object:
    op, *args = call.args
    name = (op.overloadpacket if isinstance(op, torch._ops.OpOverload) else op)._qualified_op_name
    if not is_wanted(name):
        return call.unchanged()
    capture.credit("custom-ops")
    body = functools.partial(sys.modules[_HOME].OPDEFS[name]._init_fn, *args, **call.kwargs)
    return _watched(name, body, trees.tensors((args, call.kwargs))) if capture is tracing.TRACER else body()


def _watched(name: str, body: Callable[[], Passed], inputs: list[Tensor]) -> Passed:
    """Many such ops call a kernel, whose work the tracer does not see. An export fails on that by itself."""

    def refuse() -> NoReturn:
        raise Refusal(f"ONNX has no rule for {name}, and the tracer cannot see all that its body does")

    def address(call: Call, tensor: Tensor) -> object:
        return refuse() if frames.is_users_call() else call.unchanged()

    def sources(value: Value) -> Iterator[Value] | None:
        """None at bare memory, which only a kernel would fill."""
        node = value.node()
        is_outside = value.unique() in given or node.kind() in graphs.SIZES
        return iter(()) if is_outside else None if "empty" in node.kind() else iter(graphs.inputs_of(node))

    given, watch = {each.unique() for each in map(tracing.value_of, inputs) if each}, Patches().within(tracing.TRACER)
    try:
        watch.wrap_method(torch.Tensor, "data_ptr", address)
        result = body()
    finally:
        watch.undo()
    if any(each is None or graphs.reaches(each, sources, {}) for each in map(tracing.value_of, trees.tensors(result))):
        refuse()
    return result


@functools.lru_cache(maxsize=None)
def _example() -> Passed:
    def doubled(x: Tensor) -> Tensor:
        return x * 2

    library = importlib.import_module("torch.library")
    return library.custom_op("torchshims::doubled", doubled, mutates_args=(), schema="(Tensor x) -> Tensor")


def probe() -> None:
    probing.expect_onnx_follows(lambda x: _example()(x), (torch.randn(2),), (torch.randn(3),))
