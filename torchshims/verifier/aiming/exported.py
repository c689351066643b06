"""A probe from what an export has assumed of its sizes, which is a formula in each case."""

from __future__ import annotations

import contextlib

from torchshims.capture.conditions import exported
from torchshims.capture.conditions.exported import Expression, Program
from torchshims.capture.exits import Way
from torchshims.verifier.aiming.probe import Gauge, Probe, Reading, Test
from torchshims.verifier.inputs.arguments import Arguments

_DIVISIONS = ("Mod", "PythonMod", "FloorDiv", "CeilDiv", "CleanDiv", "IntTrueDiv", "FloatTrueDiv")


def probe(program: Program) -> Probe:
    assumptions, symbols = exported.of_program(program), exported.symbols_of(program)
    nodes = program.graph.find_nodes(op="placeholder")
    inputs = set(filter(lambda name: isinstance(name, str), program.graph_signature.user_inputs))
    names = [node.name for node in nodes if node.name in inputs and hasattr(node.meta.get("val"), "shape")]
    gauges: dict[Expression, Gauge] = {}
    tests = []
    for each in assumptions:
        parts = [part for part in _parts(each.expression) if len(part.args) == 2 and _is_gauge(part)]
        found = [gauges.setdefault(part, Gauge(len(gauges), type(part).__name__ in _DIVISIONS)) for part in parts]
        way = None if not each.is_own else Way.BOOL if isinstance(each.value, bool) else Way.INDEX
        tests.append(Test((each.file, each.line), way, found))

    def read(arguments: Arguments) -> Reading:
        import sympy

        shapes = {name: tensor.shape for name, tensor in zip(names, arguments.tensors().values())}
        known = {symbol: (name, axis) for symbol, (name, axis) in symbols.items() if name in shapes}
        sizes = {symbol: sympy.Integer(shapes[name][axis]) for symbol, (name, axis) in known.items()}
        reading = Reading([], {})
        for number, each in enumerate(assumptions):
            with contextlib.suppress(ArithmeticError, TypeError):  # a division by 0, or a symbol that is no size
                if type(each.value)(each.expression.xreplace(sizes)) != each.value:
                    reading.turned.append(number)
        for part, gauge in gauges.items():
            with contextlib.suppress(ArithmeticError, TypeError):
                reading.operands[gauge] = float(part.args[0].xreplace(sizes)), float(part.args[1].xreplace(sizes))
        return reading

    return Probe(tests, read)


def _parts(expression: Expression) -> list[Expression]:
    return [expression, *(part for each in expression.args for part in _parts(each))]


def _is_gauge(part: Expression) -> bool:
    return bool(part.is_Relational) or type(part).__name__ in ("Max", "Min", *_DIVISIONS)
