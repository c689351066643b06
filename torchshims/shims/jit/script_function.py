"""`jit.script` refuses a call of a custom `autograd.Function`.

Symptom: "Expression of type dots cannot be used in a type expression", or "Python builtin
<built-in method apply of FunctionMeta object> is currently not supported in Torchscript".
Cause: from torch 2.14 a Function inherits a property that does not compile, and its `apply` is a
C builtin. The compiler only knows how to call back into a Python method.
"""

from __future__ import annotations

import types
from typing import Callable

import torch

from torchshims.capture import graphs, jit, probing, scripting
from torchshims.core import journal
from torchshims.core.aliases import Function, Graph, Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import Unavailable


def apply(patches: Patches) -> None:
    scripting.during(patches, _swap)
    # Only the compiler calls this, but for a function it does so before our hook is reached.
    patches.prepare(torch._jit_internal, "createResolutionCallbackFromClosure", _resolver)
    scripting.after(patches, _has_calls)


def _swap(patches: Patches) -> None:
    context = torch.autograd.function.FunctionCtx
    unused = getattr(context, "__jit_unused_properties__", [])
    patches.set(context, "__jit_unused_properties__", [*unused, "input_grad_buffers"])
    stock = vars(torch.autograd.Function)["apply"]

    # No annotations: the compiler would read them as this call's TorchScript types.
    def apply(cls, *args, **kwargs):  # type: ignore[no-untyped-def]
        return stock.__get__(None, cls)(*args, **kwargs)

    patches.set(torch.autograd.Function, "apply", classmethod(apply))


def _resolver(call: Call, function: Function) -> Callable[[str], Passed]:
    """Serve the common `double = Double.apply`, which bound the builtin before the compile."""
    resolve = call.unchanged()

    def resolve_name(name: str) -> Passed:
        found = resolve(name)
        if isinstance(found, types.BuiltinMethodType) and found.__name__ == "apply":
            owner: Passed = found.__self__
            if isinstance(owner, torch.autograd.function.FunctionMeta):
                return owner.apply
        return found

    return resolve_name


def _has_calls(compiled: Graph) -> bool:
    nodes = (node for _, node in graphs.find_all(compiled, ("prim::PythonOp",)))
    calls = [node for node in nodes if getattr(node.pyobj(), "__module__", None) == __name__]
    journal.changing(*calls)
    return bool(calls)


def probe() -> None:
    if not hasattr(torch.autograd.Function, "setup_context"):
        raise Unavailable("torch 1.x never had this feature")

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):  # type: ignore[no-untyped-def]
            return x * 2

    def model(x: torch.Tensor) -> torch.Tensor:
        return Double.apply(x)

    x = torch.randn(3)
    probing.expect_same(jit.function("script")(model)(x), x * 2)
