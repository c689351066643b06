"""Guards for the default ONNX exporter, which drops those of the exported program, and its assertions.

They become the same `signals` as in `old_onnx`.
"""

from __future__ import annotations

import operator
import sys
import traceback
from typing import Iterator, NamedTuple

import torch

from torchshims.capture import exporting, trees
from torchshims.capture.conditions import exported, statements
from torchshims.capture.retry import Fact
from torchshims.core import trust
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
            yield _Assertion(
                holds.name, said if is_ours else words.failure(statements.PASSES, *place, words.REJECTED), *place
            )
        elif kind.startswith("aten._assert_scalar") and holds and _is_of_two_axes(holds):
            readers = (each for size in holds.all_input_nodes for each in (*size.users, *size.args[0].users))
            place = next((each for each in map(exported.line_of, readers) if each[0]), ("", 0))
            if len(holds.all_input_nodes) == 1 or not _has_named_equal_axes(module):
                yield _Assertion(
                    holds.name,
                    words.failure("that this axis of an input is as long as one that it meets", *place),
                    *place,
                )
        elif kind.startswith("aten._assert_scalar") and holds:
            for item in _items(holds)[:1]:  # one on sizes alone is among the program's assumptions, if it matters
                place = exported.line_of(item)
                yield _Assertion(holds.name, words.failure(f"{holds.meta.get('val')} of a number", *place), *place)


def _is_of_two_axes(test: Node) -> bool:
    """torch goes on with one of two equal sizes for both, although the other may be 1 and broadcast."""
    sizes = [
        each for each in test.all_input_nodes if "sym_size" in str(each.target) and each.args[0].op == "placeholder"
    ]
    is_read = any(not _is_test(user) for each in sizes for user in each.users)
    is_folded = len(sizes) == 1 and str(sizes[0].meta.get("val")).isdigit()  # torch 2.8 then leaves no trace of a read.
    return test.target is operator.eq and (is_folded or (is_read and (len(sizes) == 2 or _is_broadcast_away(sizes[0]))))


def _is_broadcast_away(size: Node) -> bool:
    """Whether the other size is a constant, which a pointwise op's result has taken in its place."""

    def has(node: Node) -> bool:
        return str(size.meta["val"]) in map(str, getattr(node.meta.get("val"), "shape", ()))

    ops = (node for node in size.graph.nodes if torch.Tag.pointwise in getattr(node.target, "tags", ()))
    return any(any(map(has, node.all_input_nodes)) and not has(node) for node in ops)


def _is_test(node: Node) -> bool:
    return type(node.meta.get("val")).__name__ in ("SymBool", "bool")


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
    for each in exported.of_program(program, not _has_named_equal_axes(program)):
        if trust.covers(each.file, each.line):
            continue
        try:
            message = words.failure(exported.in_words(each), each.file, each.line)
            tests.append((build.holds(each.expression, each.value), message))
        except NotImplementedError as error:
            gaps.append(((each.file, each.line), str(error)))
    for assertion in run.state(_Dropped).assertions:
        place = words.place_in(assertion.message) or (assertion.file, assertion.line)
        if assertion.holds in build.values and not trust.covers(assertion.file, assertion.line):
            tests.append((build.values[assertion.holds], assertion.message))
        elif assertion.holds not in build.values and words.REMEDY in assertion.message:  # A check may be left out.
            gaps.append((place, "the exporter has dropped the test"))
    if gaps:
        run.report(Fact.OWN_ERROR)  # No other attempt would mend it.
        raise words.refusal(gaps)
    if tests:
        build.guard_outputs(tests)
    run.on_success.append(trust.warn_of_unmatched)
    return converted


def _has_named_equal_axes(program: Module) -> bool:
    """Whether the caller has given one name to all the axes that torch takes for equal. The file then says so."""
    callers = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code.co_name == "export_compat")
    given = next(filter(None, (frame.f_locals.get("dynamic_shapes") for frame in callers)), None)
    axes = [each for each in trees.leaves(given) if each is not None and not isinstance(each, int)]
    names = {each if isinstance(each, str) else getattr(each, "__name__", None) for each in axes}
    inputs = (node.meta.get("val") for node in program.graph.find_nodes(op="placeholder"))
    sizes = {str(size) for each in inputs for size in getattr(each, "shape", ()) if not isinstance(size, int)}
    return bool(names) and None not in names and len(names) <= len(sizes)
