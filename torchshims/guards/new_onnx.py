"""Guards for the default ONNX exporter, which drops those of the exported program, and its assertions.

They become the same `signals` as in `old_onnx`.
"""

from __future__ import annotations

import sys
from typing import Iterator, NamedTuple

from torchshims.capture import exporting
from torchshims.capture.conditions import exported, statements
from torchshims.core.aliases import Module, Node, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.guards import words

_ITEMS = ("aten.item.default", "aten._local_scalar_dense.default")


class _Assertion(NamedTuple):
    holds: str  # the name of a node, which its ONNX value will have too
    message: str
    file: str
    line: int


class _Dropped:
    def __init__(self) -> None:
        self.assertions: list[_Assertion] = []


def swap(patches: Patches) -> None:
    core = sys.modules[exporting.ONNX_MODULE]
    exported.listen(patches)
    patches.wrap(core._fx_passes, "remove_assertion_nodes", _note_assertions)
    patches.wrap(core, "_exported_program_to_onnx_program", _guard)


def _note_assertions(call: Call, module: Module) -> Module:
    run = exporting.EXPORTER.current()
    if run:
        run.state(_Dropped).assertions = list(_assertions(module))
    return call.unchanged()


def _assertions(module: Module) -> Iterator[_Assertion]:
    for node in module.graph.nodes:
        kind, holds = str(node.target), next(iter(node.all_input_nodes), None)
        if kind.startswith("aten._assert_async") and holds:
            place, said = exported.line_of(node), node.args[-1]
            is_ours = isinstance(said, str) and said.startswith(("A check of the model", words.PREFIX))
            yield _Assertion(holds.name, said if is_ours else words.failure("that this check passes", *place), *place)
        elif kind.startswith("aten._assert_scalar") and holds:
            for item in _items(holds)[:1]:  # one on sizes alone is among the program's assumptions, if it matters
                place = exported.line_of(item)
                yield _Assertion(holds.name, words.failure(f"{holds.meta.get('val')} of a number", *place), *place)


def _items(number: Node) -> list[Node]:
    """The calls of `.item()` that a number is computed from."""
    if str(number.target) in _ITEMS:
        return [number]
    operands = (each for each in number.all_input_nodes if not hasattr(each.meta.get("val"), "shape"))
    return [item for each in operands for item in _items(each)]


def _guard(call: Call, program: object, **options: object) -> object:
    from torchshims.guards.onnx_graph import Builder

    converted, run = call.unchanged(), exporting.EXPORTER.current()
    if run is None:
        return converted
    build, gaps = Builder(converted.model.graph, exported.symbols_of(program)), []
    tests: list[tuple[Value, str]] = []
    for each in exported.of_program(program):
        try:
            message = words.failure(_in_words(each), each.file, each.line)
            tests.append((build.holds(each.expression, each.value), message))
        except NotImplementedError as error:
            gaps.append((each.file, each.line, str(error)))
    for assertion in run.state(_Dropped).assertions:
        if assertion.holds in build.values:
            tests.append((build.values[assertion.holds], assertion.message))
        else:
            gaps.append((assertion.file, assertion.line, "the exporter has dropped the test"))
    if tests:
        build.guard_outputs(tests)
    run.on_success.append(lambda: words.warn_unguarded(gaps))
    return converted


def _in_words(assumption: exported.Assumption) -> str:
    if not isinstance(assumption.value, bool):
        return f"the value {assumption.value}" if assumption.is_own else f"a size of {assumption.value}"
    if assumption.is_own:
        return statements.in_words(assumption.value)
    return "sizes like the example's, by which torch chose how to compute this op"
