"""Adds tests of sizes, and the Gathers that enforce them, to a graph of the default ONNX exporter."""

from __future__ import annotations

import functools
from typing import Mapping, Sequence

import numpy
from onnxscript import ir

from torchshims.capture.conditions.exported import Expression
from torchshims.core.aliases import Graph, Passed, Value

# By the name of sympy's class. All arithmetic is in float64, which holds any size exactly.
_FOLDED = dict(Add="Add", Mul="Mul", Max="Max", Min="Min", And="And", Or="Or")
_FOLDED.update(dict.fromkeys(("Pow", "FloatPow", "PowByNatural"), "Pow"), IntTrueDiv="Div", FloatTrueDiv="Div")
_FOLDED.update(Equality="Equal", StrictLessThan="Less", LessThan="LessOrEqual")
_FOLDED.update(StrictGreaterThan="Greater", GreaterThan="GreaterOrEqual")
_UNARY = dict(Not="Not", Abs="Abs", ToFloat="Identity", Identity="Identity", RoundToInt="Round")
_UNARY.update(floor="Floor", FloorToInt="Floor", ceiling="Ceil", CeilToInt="Ceil")
_UNARY.update({f"OpaqueUnaryFn_{name}": name.title() for name in ("sqrt", "log", "exp")})


class Builder:
    def __init__(self, graph: Graph, symbols: Mapping[Expression, tuple[str, int | None]]) -> None:
        self.graph, self.symbols = graph, symbols
        self.values = {value.name: value for value in (*graph.inputs, *(out for node in graph for out in node.outputs))}
        self._built: dict[Expression, Value] = {}

    def op(self, kind: str, *inputs: Value, name: str | None = None, **attributes: Passed) -> Value:
        node = ir.Node("", kind, inputs, ir.convenience.convert_attributes(attributes))
        node.outputs[0].name = f"guard_{len(self.graph)}"
        node.name = name or f"node_{node.outputs[0].name}"
        self.graph.append(node)
        return node.outputs[0]

    def constant(self, value: object, dtype: str = "int64") -> Value:
        return self.op("Constant", value=ir.tensor(numpy.array(value, dtype)))

    def holds(self, expression: Expression, value: float) -> Value:
        """Whether the expression has this value. Raises NotImplementedError for one that ONNX cannot compute."""
        result = self._compute(expression)
        if isinstance(value, bool):
            return result if value else self.op("Not", result)
        return self.op("Equal", result, self.constant(value, "float64"))

    def _compute(self, expression: Expression) -> Value:
        if expression not in self._built:
            self._built[expression] = self._build(expression)
        return self._built[expression]

    def _build(self, expression: Expression) -> Value:
        if expression.is_Symbol:
            name, axis = self.symbols[expression]
            given = self.values[name]
            size = given if axis is None else self.op("Gather", self.op("Shape", given), self.constant(axis))
            return self.op("Cast", size, to=ir.DataType.DOUBLE)
        if expression.is_Number:
            return self.constant(float(expression), "float64")
        kind, parts = type(expression).__name__, list(map(self._compute, expression.args))
        if kind in _FOLDED:
            return functools.reduce(functools.partial(self.op, _FOLDED[kind]), parts)
        if kind in _UNARY:
            return self.op(_UNARY[kind], *parts)
        if kind == "Unequality":
            return self.op("Not", self.op("Equal", *parts))
        if kind == "TruncToInt":
            return self.op("Cast", self.op("Cast", *parts, to=ir.DataType.INT64), to=ir.DataType.DOUBLE)
        if kind in ("FloorDiv", "CleanDiv", "Mod", "PythonMod"):
            whole = self.op("Floor", self.op("Div", *parts))
            return self.op("Sub", parts[0], self.op("Mul", whole, parts[1])) if "Mod" in kind else whole
        raise NotImplementedError(f"ONNX cannot compute {kind}")

    def guard_outputs(self, tests: Sequence[tuple[Value, str]]) -> None:
        """Each test is a value of one element that has to be true, with its message."""
        no_axes, places = self.constant([]), enumerate(self.graph.outputs)
        truths = [self.op("Cast", self.op("Reshape", holds, no_axes), to=ir.DataType.BOOL) for holds, _ in tests]
        failures = [self.op("Cast", self.op("Not", truth), to=ir.DataType.INT64) for truth in truths]
        table, zero = self.constant([0]), self.constant(0)
        tensors = {place: output for place, output in places if not isinstance(output.type, ir.SequenceType)}
        stacked = {place: self.op("Unsqueeze", output, table) for place, output in tensors.items()}
        for number, (failure, (_, message)) in enumerate(zip(failures, tests), 1):
            name = " ".join([*message.split(), f"[{number}]"])  # on one line, whatever the model's own text
            zero = self.op("Gather", table, self.op("Add", failure, zero), name=name)
        for place, output in tensors.items():
            guarded = self.graph.outputs[place] = self.op("Gather", stacked[place], zero)
            guarded.type, guarded.shape = output.type, output.shape
            if output.producer():
                output.name, guarded.name = guarded.name, output.name
