"""Which nodes of an FX graph may give the memory of an argument, and which give no tensor at all."""

from __future__ import annotations

import operator

from torch import fx, nn

from torchshims.capture import fx_tracing, graphs
from torchshims.core.aliases import Function, FxNode, Module

# What gives back its input, or a view of it, though no schema says so.
_ALIASING = set(
    "getitem pos positive data T mT H mH real imag float double half bfloat16 int long short char byte bool type "
    "type_as to cpu cuda contiguous as_tensor asarray view_as reshape_as expand_as flatten unflatten ravel "
    "atleast_1d atleast_2d atleast_3d dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout "
    "checkpoint broadcast_tensors meshgrid".split()
)
_METADATA = set("size shape dim ndim ndimension numel nelement stride len".split())
_METADATA |= set("dtype device layout is_cuda requires_grad".split())
_PYTHON_VALUES = _METADATA | {"item"}


class _Augmented:
    def __init__(self) -> None:
        self.operators: dict[FxNode, Function] = {}


def augmented() -> dict[FxNode, Function]:
    """The nodes that stand for `+=` and its kin in this trace, each with the operator that writes in place."""
    return fx_tracing.run().state(_Augmented).operators


def is_constant(node: FxNode) -> bool:
    """A real tensor that is not the model's by name. As a rule, the model has made it."""
    return bool(node.op == "get_attr" and node.target.startswith("_tensor_constant"))


def name_of(node: FxNode) -> str:
    """Of the function, method or attribute. Empty for any other node."""
    if node.op == "call_function":
        return str(node.args[1] if node.target is getattr else getattr(node.target, "__name__", ""))
    return str(node.target) if node.op == "call_method" else ""


def source(node: FxNode, root: Module) -> FxNode | None:
    """The argument whose memory the node's result may share."""
    first = next(iter((*node.args, *node.kwargs.values())), None)
    first = fx_tracing.named_again(node) or first
    if node.target is list and isinstance(first, list) and first:  # see `_ordering`
        return first[0] if isinstance(first[0], fx.Node) else None
    if isinstance(node.kwargs.get("out"), fx.Node):
        return node.kwargs["out"]
    if node.op == "call_module":
        is_alias = _passes_on(operator.attrgetter(node.target)(root))
    else:
        name = name_of(node)
        is_in_place = fx_tracing.is_write(node) or node.kwargs.get("inplace") is True
        is_alias = is_in_place or name in _ALIASING or (name.isidentifier() and graphs.may_alias(f"aten::{name}"))
    return first if is_alias and isinstance(first, fx.Node) else None


def written_owner(node: FxNode, root: Module) -> FxNode | None:
    """The node whose memory this one writes to, if it does."""
    is_in_place = node.kwargs.get("inplace") is True or node.kwargs.get("out") is not None
    if node.op == "call_module":
        is_in_place = getattr(operator.attrgetter(node.target)(root), "inplace", False) is True
    return owner(node, root) if is_in_place or fx_tracing.is_write(node) else None


def owner(node: FxNode, root: Module) -> FxNode:
    earlier = source(node, root)
    while earlier is not None:
        node, earlier = earlier, source(earlier, root)
    return node


def _passes_on(module: Module) -> bool:
    kinds = (nn.Identity, nn.Flatten, nn.Unflatten, nn.modules.dropout._DropoutNd)
    return isinstance(module, kinds) or getattr(module, "inplace", False) is True


def reads_values(user: FxNode) -> bool:
    return name_of(user) not in _METADATA


def is_python_value(node: FxNode, known: set[FxNode]) -> bool:
    """A size, a shape or the like, given the earlier nodes that are."""
    module = getattr(node.target, "__module__", "")
    if node.op == "placeholder":
        return node.type in (int, float, bool) or (bool(node.args) and isinstance(node.args[0], (int, float)))
    if name_of(node) in _PYTHON_VALUES or module == "math" or node.target in (int, float):
        return True
    return module in ("_operator", "builtins") and known.issuperset(node.all_input_nodes)
