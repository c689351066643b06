"""Adds tests of sizes, and the `signals` that enforce them, to a graph of the default ONNX exporter."""

from __future__ import annotations

import functools
from typing import Mapping, Sequence

import numpy
from onnxscript import ir

from torchshims.capture.conditions.exported import Expression
from torchshims.core.aliases import Graph, Passed, Value
from torchshims.guards import signals

_EXPORTERS_OPSET = 18
_FLOATS = (ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE)  # Runtimes can multiply these.

# By the name of sympy's class. All arithmetic is in float64, which holds any size exactly.
_FOLDED = dict(Add="Add", Mul="Mul", Max="Max", Min="Min", And="And", Or="Or")
_FOLDED.update(dict.fromkeys(("Pow", "FloatPow", "PowByNatural"), "Pow"), IntTrueDiv="Div", FloatTrueDiv="Div")
_FOLDED.update(StrictLessThan="Less", LessThan="LessOrEqual")
_FOLDED.update(StrictGreaterThan="Greater", GreaterThan="GreaterOrEqual")
_UNARY = dict(Not="Not", Abs="Abs", ToFloat="Identity", Identity="Identity", RoundToInt="Round")
_UNARY.update(floor="Floor", FloorToInt="Floor", ceiling="Ceil", CeilToInt="Ceil")
_UNARY.update({f"OpaqueUnaryFn_{name}": name.title() for name in ("sqrt", "log", "exp")})


class Builder:
    def __init__(self, graph: Graph, symbols: Mapping[Expression, tuple[str, int | None]]) -> None:
        self.graph, self.symbols = graph, symbols
        self.values = {value.name: value for value in (*graph.inputs, *(out for node in graph for out in node.outputs))}
        graph.opset_imports.setdefault("", _EXPORTERS_OPSET)  # A model that returns its input has had no op so far.
        self._built: dict[Expression, Value] = {}

    def op(self, kind: str, *inputs: Value, **attributes: Passed) -> Value:
        node = ir.Node("", kind, inputs, ir.convenience.convert_attributes(attributes))
        node.outputs[0].name = f"guard_{len(self.graph)}"
        node.name = f"node_{node.outputs[0].name}"
        self.graph.append(node)
        return node.outputs[0]

    def constant(self, value: object, dtype: str = "int64") -> Value:
        return self.op("Constant", value=ir.tensor(numpy.array(value, dtype)))

    def cast(self, value: Value, dtype: int) -> Value:
        return self.op("Cast", value, to=dtype)

    def equal(self, a: Value, b: Value) -> Value:
        """Tools that infer shapes go wrong on an Equal of sizes."""
        return self.op("Not", self.op("Or", self.op("Less", a, b), self.op("Greater", a, b)))

    def holds(self, expression: Expression, value: float) -> Value:
        """Whether the expression has this value. Raises NotImplementedError for one that ONNX cannot compute."""
        result = self._compute(expression)
        if isinstance(value, bool):
            return result if value else self.op("Not", result)
        return self.equal(result, self.constant(value, "float64"))

    def _compute(self, expression: Expression) -> Value:
        if expression not in self._built:
            self._built[expression] = self._build(expression)
        return self._built[expression]

    def _build(self, expression: Expression) -> Value:
        if expression.is_Symbol:
            name, axis = self.symbols[expression]
            given = self.values[name]
            size = given if axis is None else self.op("Gather", self.op("Shape", given), self.constant(axis))
            return self.cast(size, ir.DataType.DOUBLE)
        if expression.is_Number:
            return self.constant(float(expression), "float64")
        if type(expression).__name__ == "Piecewise":
            (last, _), *cases = reversed(expression.args)
            return functools.reduce(
                lambda other, case: self.op("Where", *map(self._compute, case[::-1]), other), cases, self._compute(last)
            )
        kind, parts = type(expression).__name__, list(map(self._compute, expression.args))
        if kind in _FOLDED:
            return functools.reduce(functools.partial(self.op, _FOLDED[kind]), parts)
        if kind in _UNARY:
            return self.op(_UNARY[kind], *parts)
        if kind in ("Equality", "Unequality"):
            return self.equal(*parts) if kind == "Equality" else self.op("Not", self.equal(*parts))
        if kind == "TruncToInt":
            return self.cast(self.cast(parts[0], ir.DataType.INT64), ir.DataType.DOUBLE)
        if kind in ("FloorDiv", "CleanDiv", "Mod", "PythonMod"):
            whole = self.op("Floor", self.op("Div", *parts))
            return self.op("Sub", parts[0], self.op("Mul", whole, parts[1])) if "Mod" in kind else whole
        raise NotImplementedError(f"ONNX cannot compute {kind}")

    def guard_outputs(self, tests: Sequence[tuple[Value, str]]) -> None:
        """Each test is a value of one element that has to be true, with its message."""
        no_axes, places = self.constant([]), enumerate(self.graph.outputs)
        truths = [self.cast(self.op("Reshape", holds, no_axes), ir.DataType.BOOL) for holds, _ in tests]
        failures = [self.cast(self.op("Not", truth), ir.DataType.INT64) for truth in truths]
        gathers, one, zero = signals.of(failures, self.op, self.constant, self.cast)
        for number, (gather, (_, message)) in enumerate(zip(gathers, tests), 1):
            gather.producer().name = " ".join([*message.split(), f"[{number}]"])  # on one line
        for place, output in [each for each in places if not isinstance(each[1].type, ir.SequenceType)]:
            dtype = output.dtype
            wide = dtype if dtype in _FLOATS else ir.DataType.FLOAT if "FLOAT" in dtype.name else ir.DataType.INT64
            widened = output if wide == dtype else self.cast(output, wide)
            guarded = (
                self.op("Mul", widened, self.cast(one, wide)) if wide in _FLOATS else self.op("Add", widened, zero)
            )
            guarded = self.graph.outputs[place] = guarded if wide == dtype else self.cast(guarded, dtype)
            guarded.type, guarded.shape = output.type, output.shape
            if output.producer():
                output.name, guarded.name = guarded.name, output.name
