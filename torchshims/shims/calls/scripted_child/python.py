"""Writes a TorchScript graph as Python, in which sizes may be symbols and the other shims see each branch and loop."""

from __future__ import annotations

import hashlib
import math
from typing import Iterable, Iterator

import torch

from torchshims.capture import graphs, source
from torchshims.core.aliases import Function, Graph, Node, Passed, Value
from torchshims.core.calls import Refusal

_SIGNS = dict(
    add="+", sub="-", mul="*", div="/", floordiv="//", remainder="%", pow="**", __is__="is", __isnot__="is not"
)
_SIGNS.update(eq="==", ne="!=", lt="<", le="<=", gt=">", ge=">=", __and__="&", __or__="|")
# TorchScript's own ops for these would turn a symbol into the example's number.
_ON_NUMBERS = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _SIGNS.items()},
    **{name: f"math.{name}({{all}})" for name in ("ceil", "floor", "sqrt", "log", "exp")},
    **{name: f"{name}({{all}})" for name in ("min", "max", "abs")},
    **dict(
        neg="-{0}", __not__="not {0}", __derive_index="{1} + {0} * {2}", __range_length="max(0, -(({0} - {1}) // {2}))"
    ),
    **dict(slice="{0}[{1}:{2}:{3}]", list="list({0})", __contains__="{1} in {0}"),
}
_ON_ANYTHING = {
    **dict(Int="int({0})", Float="float({0})", Bool="bool({0})", len="len({0})", dim="{0}.dim()", numel="{0}.numel()"),
    **dict(
        ListConstruct="[{all}]", TupleConstruct="({all})", ListUnpack="{0}", TupleUnpack="{0}", TupleIndex="{0}[{1}]"
    ),
    **dict(__getitem__="{0}[{1}]", append="{0}.append({1}) or {0}", __is__="{0} is {1}", __isnot__="{0} is not {1}"),
    **dict(unchecked_cast="{0}", Uninitialized="None", dtype="dtypes.index({0}.dtype)", device="{0}.device"),
    **dict(
        ScalarImplicit="{0}.item()",
        IntImplicit="{0}.item()",
        FloatImplicit="{0}.item()",
        format="str.format({all})",
        warn="None",
    ),
}


def function_of(graph: Graph, name: str) -> Function:
    writer = _Writer()
    lines = [f"def run({writer.names(graph.inputs())}):", *_indented(writer.block(graph))]
    lines.append(f"    return {writer.name(next(graph.outputs()))}")
    text = "".join(line + "\n" for line in lines)
    file = f"<scripted {name} {hashlib.sha1(text.encode()).hexdigest()[:8]}>"
    function: Function = source.as_users(text, file, writer.namespace)["run"]
    return function


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines] or ["    pass"]


def _is_tensor(value: Value) -> bool:
    return bool(value.type().kind() == "TensorType")


class _Writer:
    def __init__(self) -> None:
        self.namespace: dict[str, object] = {"math": math, "torch": torch, "dtypes": graphs.dtypes()}
        self._names: dict[int, str] = {}

    def name(self, value: Value) -> str:
        return self._names.setdefault(value.unique(), f"v{len(self._names)}")

    def names(self, values: Iterable[Value]) -> str:
        return "".join(f"{self.name(value)}, " for value in values)

    def _assigned(self, targets: list[Value], values: list[Value]) -> list[str]:
        return [f"{self.names(targets)}= {self.names(values)}"] if targets else []

    def block(self, block: Passed) -> Iterator[str]:
        for node in block.nodes():
            kind, inputs, outputs = node.kind(), list(node.inputs()), list(node.outputs())
            if kind == "prim::Constant":
                self.namespace[self.name(outputs[0])] = outputs[0].toIValue()
            elif kind == "prim::If":
                for start, side in zip([f"if {self.name(inputs[0])}:", "else:"], node.blocks()):
                    yield from [start, *_indented([*self.block(side), *self._assigned(outputs, list(side.outputs()))])]
            elif kind == "prim::Loop":
                yield from self._loop(inputs, next(node.blocks()), outputs)
            elif kind == "prim::RaiseException":
                yield f"raise RuntimeError({self.name(inputs[0])})"
            else:
                is_one = len(outputs) == 1 and not kind.endswith("Unpack")
                targets = self.name(outputs[0]) if is_one else self.names(outputs) or "_"
                yield f"{targets} = {self._expression(node, inputs)}"

    def _loop(self, inputs: list[Value], body: Passed, outputs: list[Value]) -> Iterator[str]:
        (count, starts, *firsts), (step, *carried), (goes_on, *nexts) = inputs, body.inputs(), body.outputs()
        lines = [*self.block(body), *self._assigned(carried, nexts)]
        lines += [] if goes_on.toIValue() is True else [f"if not {self.name(goes_on)}:", "    break"]
        yield from self._assigned(carried, firsts)
        yield f"if {self.name(starts)}:"
        yield from _indented([f"for {self.name(step)} in range({self.name(count)}):", *_indented(lines)])
        yield from self._assigned(outputs, carried)

    def _expression(self, node: Node, inputs: list[Value]) -> str:
        (space, op), names = node.kind().split("::"), list(map(self.name, inputs))
        form = _ON_ANYTHING.get(op) or (None if any(map(_is_tensor, inputs)) else _ON_NUMBERS.get(op))
        if op == "size":
            form = "{0}.size({1})" if names[1:] else "list({0}.shape)"
        elif op == "NumToTensor":
            form = f"torch.full((), {{0}}, dtype=torch.{'float64' if str(inputs[0].type()) == 'float' else 'int64'})"
        elif op == "DictConstruct":
            form = "dict(zip(({all})[::2], ({all})[1::2]))"
        if form:
            return form.format(*names, all=self.names(inputs))
        if node.schema() == "(no schema)":
            raise Refusal(f"a scripted part has the op {node.kind()}, which cannot be exported")
        schema = torch._C.parse_schema(node.schema())
        given = (f"{each.name}={name}" if each.kwarg_only else name for each, name in zip(schema.arguments, names))
        return f"torch.ops.{space}.{op}.{schema.overload_name or 'default'}({', '.join(given)})"
