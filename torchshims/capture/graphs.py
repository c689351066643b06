"""Reading and editing a TorchScript graph (`torch._C.Graph`), alike on every release."""

from __future__ import annotations

import functools
import re
from typing import Callable, Collection, Iterator, Sequence, TypeVar

import torch

from torchshims.core import frames
from torchshims.core.aliases import DType, Graph, Node, Passed, Value, ValueType
from torchshims.core.shim import torch_is_before

Step = TypeVar("Step")
Repair = Callable[[Graph], bool]  # edits a graph in place, and says whether it did

SIZES = ("aten::size", "aten::numel")  # These read no values.
# The nodes by which torch's parser passes a tensor on as a number, on every release.
UNPACKING = {
    *(f"aten::{name}" for name in ("Int", "Float", "ScalarImplicit", "IntImplicit", "FloatImplicit")),
    *(f"prim::{name}" for name in ("Int", "Float", "TensorToNum", "ImplicitTensorToNum")),
}
# The graph's code for each dtype.
DTYPES = dict(uint8=0, int8=1, int16=2, int32=3, int64=4, float16=5, float32=6, float64=7, bool=11, bfloat16=15)
# The same, by the name in `torch.LongTensor` and in a traced value's type.
SCALAR_TYPES = dict(Byte=0, Char=1, Short=2, Int=3, Long=4, Half=5, Float=6, Double=7, Bool=11, BFloat16=15)

_WITHOUT_BLOCKS = ("aten::", "prim::Constant", "prim::List", "prim::NumToTensor", "prim::TracedAttr")


def walk(graph: Graph) -> Iterator[tuple[Graph, Node]]:
    """Every node, with the graph that owns it. The caller may replace the node that it is given."""

    def in_block(block: Graph) -> Iterator[tuple[Graph, Node]]:
        for node in list(block.nodes()):
            kind = node.kind()
            if kind in ("prim::If", "prim::Loop", "prim::With"):
                for inner in node.blocks():
                    yield from in_block(inner)
            elif kind in ("prim::fork", "prim::awaitable"):
                yield from walk(node.g("Subgraph"))
            else:
                yield graph, node

    return in_block(graph)


def in_order(block: Graph) -> Iterator[Node]:
    """Every node of a running trace, after those inside it."""
    for node in block.nodes():
        # To ask for blocks is slow, even where there are none.
        for inner in () if node.kind().startswith(_WITHOUT_BLOCKS) else node.blocks():
            yield from in_order(inner)
        yield node


def inputs_of(node: Node) -> list[Value]:
    """torch's iterator ends by a slow C++ exception."""
    return list(map(node.inputsAt, range(node.inputsSize())) if hasattr(node, "inputsSize") else node.inputs())


def source(node: Node) -> Value:
    """Its first input. The oldest releases have no `node.input()`."""
    return next(iter(node.inputs()))


def reaches(start: Step, following: Callable[[Step], Iterator[Step] | None], known: dict[Step, bool]) -> bool:
    """Whether some way leads to a step for which `following` gives None. `known` keeps the answers."""
    path = [] if start in known else [(start, following(start))]
    while path:
        steps = path[-1][1]
        step = None if steps is None else next(steps, None)
        if steps is None or (step is not None and known.get(step)):
            known.update((each, True) for each, _ in path)
            break
        if step is None:
            known[path.pop()[0]] = False
        elif step not in known:
            path.append((step, following(step)))
    return known[start]


def replace(node: Node, value: Value) -> None:
    node.output().replaceAllUsesWith(value)
    node.destroy()


def find(graph: Graph, kind: str) -> list[Node]:
    """The nodes of one kind, in every block."""
    if hasattr(graph, "findAllNodes"):
        return list(graph.findAllNodes(kind))
    return [node for node in graph.nodes() if node.kind() == kind]  # such traces have one block


def find_all(graph: Graph, kinds: Collection[str]) -> list[tuple[Graph, Node]]:
    """Like `walk`, for some kinds of node and in no order. That is much quicker."""
    found = [(graph, node) for kind in kinds for node in graph.findAllNodes(kind)]
    for node in (*graph.findAllNodes("prim::fork"), *graph.findAllNodes("prim::awaitable")):
        found += find_all(node.g("Subgraph"), kinds)
    return found


def with_subgraphs(graph: Graph) -> Iterator[Graph]:
    """The graph, and those inside its custom autograd Functions."""
    yield graph
    for node in find(graph, "prim::PythonOp"):
        if node.hasAttribute("Subgraph"):
            yield from with_subgraphs(node.g("Subgraph"))


def source_stack(node: Node) -> list[str]:
    """The Python frames that made a traced node, innermost first, each as `file(line): function`."""
    stack = node.sourceRange() if hasattr(node, "sourceRange") else node.getSourceLocation()
    return (stack or "").split("\n")


def users_line(node: Node) -> str:
    """The innermost of those frames that is neither torch's nor ours."""
    return next(filter(frames.is_users, source_stack(node)), "")


def returns_alias(node: Node) -> bool:
    """Whether the node's outputs may share memory with its first input."""
    if node.kind() in ("prim::ListUnpack", "prim::TupleUnpack"):
        return returns_alias(source(node).node())
    return node.kind().startswith("aten::") and may_alias(node.kind()) and bool(list(node.inputs()))


@functools.lru_cache(maxsize=None)
def may_alias(kind: str) -> bool:
    """Whether some overload of this op gives a view of its first argument."""
    if torch_is_before("1.2") or kind == "aten::detach":  # those cannot say, and some later ones do not mark this op
        return True
    # The first argument of a view is `Tensor(a)`.
    schemas = map(str, torch._C._jit_get_schemas_for_operator(kind))
    return any(re.match(r"[\w:.]+\(Tensor\(", schema) for schema in schemas)


def insert(graph: Graph, before: Node, kind: str, inputs: Sequence[object], result_type: ValueType = None) -> Value:
    """Add a node and return its output. Inputs that are not graph values become constants."""
    values = [value if isinstance(value, torch._C.Value) else constant(graph, before, value) for value in inputs]
    node = graph.create(kind, values)
    node.insertBefore(before)
    if result_type is not None:
        node.output().setType(result_type)
    return node.output()


def constant(graph: Graph, before: Node, value: Passed) -> Value:
    if isinstance(value, list):
        return insert(graph, before, "prim::ListConstruct", value, torch._C.ListType.ofInts())
    if type(value) is int or not hasattr(graph, "insertConstant"):  # Old releases need no other kinds.
        kind = {int: "IntType", bool: "BoolType", type(None): "NoneType"}[type(value)]
        output = insert(graph, before, "prim::Constant", [], getattr(torch._C, kind).get())
        if value is not None:
            output.node().i_("value", int(value))
        return output
    output = graph.insertConstant(value)
    output.node().moveBefore(before)
    return output


def dtypes() -> list[DType]:
    """Each at the place of the int that stands for it in a graph."""
    names = "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool"
    return [getattr(torch, name, None) for name in f"{names} qint8 quint8 qint32 bfloat16".split()]
