"""What an export has assumed of its sizes. torch asks its ShapeEnv for every such answer, so we listen there.

All of the model's own questions count. Most of torch's only choose a layout, or suppose that a size
is not 0 or 1, and the graph is right either way.
"""

from __future__ import annotations

import re
import sys
import traceback
import weakref
from types import FrameType
from typing import NamedTuple

from torchshims.capture import exporting, harmless
from torchshims.capture.conditions import statements
from torchshims.core import frames, places
from torchshims.core.aliases import Function, FxNode, Module, Passed
from torchshims.core.patches import Patches

Expression = Passed  # sympy's
Program = Passed  # an ExportedProgram

_PLUMBING = re.compile(r"torch$|torch\.fx\.experimental\.(sym_node|symbolic_shapes|recording)$")


class Assumption(NamedTuple):
    expression: Expression
    value: bool | int | float  # on the example
    file: str
    line: int
    is_own: bool  # whether the model asked, and not one of torch's ops
    op: str = ""  # It has asked for a size while it worked out its result, and is not known to have kept that.


class Trusted:
    """What the model has learned on the lines that the user trusts. torch is not asked there."""

    def __init__(self) -> None:
        self.answers: dict[Expression, bool | int] = {}


_by_environment: weakref.WeakKeyDictionary[Passed, dict[Expression, Assumption]] = weakref.WeakKeyDictionary()


def listen(patches: Patches) -> None:
    """A swap."""
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    patches.replace(ShapeEnv, "evaluate_expr", _evaluating)


def _evaluating(patches: Patches, stock: Function) -> Function:
    def evaluate(environment: Passed, expression: Expression, *args: object, **kwargs: object) -> object:
        answer = stock(environment, expression, *args, **kwargs)
        try:
            if patches.live and getattr(expression, "free_symbols", None) and not environment._suppress_guards_tls():
                _note(environment, expression, answer, sys._getframe(1))
        except Exception as error:
            patches.report(error)
        return answer

    return evaluate


def _note(environment: object, expression: Expression, answer: Passed, frame: FrameType) -> None:
    known = _by_environment.setdefault(environment, {})
    if expression in known and known[expression].is_own:
        return
    found = assumption(expression, answer, frame)
    if found and (found.is_own or expression not in known):
        known[expression] = found


def assumption(expression: Expression, answer: Passed, frame: FrameType) -> Assumption | None:
    """For a question that is being asked right now. None if the graph is right whatever the answer."""
    while frame.f_back and _only_passes_on(frame):
        frame = frame.f_back
    is_own = places.is_written_by_user(frame)
    is_truth = isinstance(answer, bool) or getattr(answer, "is_Boolean", False)
    value = bool(answer) if is_truth else int(answer) if answer == int(answer) else float(answer)
    run = exporting.EXPORTER.current()
    is_own = is_own and (run is None or harmless.use(run, is_truth) in (harmless.Use.DECISION, harmless.Use.CHECK))
    if not is_own and not _matters(expression, value, frame):
        return None
    op = "" if is_own or is_truth else _recorded_op(frame)
    return Assumption(expression, value, *models_line(frame), is_own, op)


def taken_by_parser(size: Passed) -> Assumption | None:
    """The assumption, if an op that takes only plain ints has made a constant of this SymInt."""
    found = _by_environment.get(size.node.shape_env, {}).get(size.node.expr)
    return found if found and not found.is_own and not found.op else None


def _only_passes_on(frame: FrameType) -> bool:
    is_plumbing = _PLUMBING.match(frame.f_globals.get("__name__", "")) or frame.f_code.co_name == frames.EXPORTS_EXTREME
    return bool(is_plumbing) or frames.is_ours(frame)


def in_words(assumption: Assumption) -> str:
    if not isinstance(assumption.value, bool):
        return f"the value {assumption.value}" if assumption.is_own else f"a size of {assumption.value}"
    if assumption.is_own:
        return statements.in_words(assumption.value)
    return "sizes like the example's, by which torch chose how to compute this op"


def _recorded_op(frame: FrameType) -> str:
    """While the model runs, the op that the graph gets as a whole. `max_pool1d` asks, and ONNX's takes any size."""
    stack = [each for each, _ in traceback.walk_stack(frame)]
    ops = [str(each.f_locals.get("func")) for each in stack if each.f_code.co_name == "proxy_call"]
    return ops[-1] if ops and any(each.f_code.co_name == "_non_strict_export" for each in stack) else ""


def note_fixed_results(module: Module) -> None:
    """Such an op has kept the size after all if its result has lost the symbol, or is a list of that many pieces."""
    for environment, known in list(_by_environment.items()):
        for each in [each for each in known.values() if each.op]:
            nodes = (node for node in module.graph.nodes if str(node.target) == each.op)
            taking = (node for node in nodes if any(_has(given, environment, each) for given in node.all_input_nodes))
            if any(not _has(node, environment, each) for node in taking):
                known[each.expression] = each._replace(op="")


def _has(node: FxNode, environment: object, assumption: Assumption) -> bool:
    held = node.meta.get("val")
    sizes = [size.node for size in getattr(held, "shape", ()) if hasattr(size, "node")]
    return any(
        size.shape_env is environment and size._expr.free_symbols & assumption.expression.free_symbols for size in sizes
    )


def _matters(expression: Expression, value: float, frame: FrameType) -> bool:
    """Whether one of torch's ops has put this answer into the graph."""
    if not isinstance(value, bool):
        return True
    if expression.is_Relational and expression.rel_op in ("==", "!="):
        if _makes_constant(expression, value) or _makes_equal(expression, value):
            return True
        is_remainder = type(expression.lhs).__name__.endswith("Mod") and expression.lhs.args[0].free_symbols
        chooses = is_remainder and not expression.lhs.args[1].free_symbols  # as adaptive pooling does
        return bool(chooses and "adaptive" in op_under(frame))
    # Older releases choose where a slice ends. From then on they may take its size for a constant.
    return op_under(frame).startswith("aten.slice.") and not _is_about_one(expression)


def _makes_constant(expression: Expression, value: float) -> bool:
    """torch may go on with a constant in place of that size."""
    is_relation = getattr(expression, "rel_op", None) == ("==" if value else "!=")
    return is_relation and len(expression.free_symbols) == 1 and _is_linear(expression)


def _makes_equal(expression: Expression, value: float) -> bool:
    """torch goes on with one of the two sizes for both, although the other may be 1 and broadcast."""
    is_relation = getattr(expression, "rel_op", None) == ("==" if value else "!=")
    return is_relation and expression.lhs.is_Symbol and expression.rhs.is_Symbol


def is_broadcast(assumption: Assumption) -> bool:
    """ONNX broadcasts by itself, so there it matters only if the graph reads one of the two sizes."""
    return not assumption.is_own and _makes_equal(assumption.expression, assumption.value)


def _is_linear(relation: Expression) -> bool:
    difference = relation.lhs - relation.rhs
    functions = difference.atoms(sys.modules["sympy"].Function)
    return bool(difference.is_polynomial(*difference.free_symbols) and not functions)


def _is_about_one(expression: Expression) -> bool:
    return any(side.is_number and abs(side) <= 2 and side != 0 for side in expression.args)


def op_under(frame: FrameType) -> str:
    """The innermost op that is being worked out."""
    callers = (each for each, _ in traceback.walk_stack(frame) if each.f_code.co_name == "__torch_dispatch__")
    return next((str(each.f_locals.get("func")) for each in callers), "")


def models_line(frame: FrameType) -> tuple[str, int]:
    """While the graph is decomposed the model does not run, and its line is on the node."""
    for each, line in traceback.walk_stack(frame):
        if each.f_code.co_name == "run_node" and "n" in each.f_locals:
            return line_of(each.f_locals["n"])
        if places.is_written_by_user(each):
            return each.f_code.co_filename, line
    return "", 0


def line_of(node: object) -> tuple[str, int]:
    """The innermost line of the user's behind a node of an exported graph, or else of torch's."""
    return min(places.of_node(node), key=lambda place: not frames.is_users(place[0]), default=("", 0))


def symbols_of(program: Program) -> dict[Expression, tuple[str, int | None]]:
    """The input and the axis that each symbol stands for. An input that is a number has no axis."""
    found: dict[Expression, tuple[str, int | None]] = {}
    for node in program.graph.find_nodes(op="placeholder"):
        held = node.meta.get("val")
        for axis, size in enumerate(held.shape) if hasattr(held, "shape") else [(None, held)]:
            if hasattr(size, "node"):
                found.setdefault(size.node._expr, (node.name, axis))  # `expr` may have become a constant by now
    return found


def of_program(program: Program, with_equal_axes: bool = False) -> list[Assumption]:
    """Those about the input's sizes. The program has to be one that was exported while we listened."""
    held = (node.meta.get("val") for node in program.graph.find_nodes(op="placeholder"))
    modes = (each.fake_mode for each in held if hasattr(each, "fake_mode"))
    environment = next((mode.shape_env for mode in modes if mode.shape_env), None)
    if environment is None:
        return []
    hints = exporting.examples_of(environment)
    free, found = symbols_of(program), []
    numbers = (node.meta.get("val") for node in program.graph.nodes if node.users and "sym_size" in str(node.target))
    read = {symbol for each in numbers if hasattr(each, "node") for symbol in each.node.expr.free_symbols}
    for each in _by_environment.get(environment, {}).values():
        is_unused = each.op or (not each.is_own and _makes_constant(each.expression, each.value))
        if is_unused and not any(environment.replace(symbol).is_number for symbol in each.expression.free_symbols):
            continue  # torch has gone on with the symbol.
        if is_broadcast(each):
            if not with_equal_axes or read.isdisjoint(environment.replace(each.expression.lhs).free_symbols):
                continue
        if each.expression.free_symbols <= hints.keys():  # the others are asserted in the graph
            fixed = {symbol: hints[symbol] for symbol in each.expression.free_symbols if symbol not in free}
            found.append(each._replace(expression=each.expression.xreplace(fixed)))
    return [each for each in found if getattr(each.expression, "free_symbols", None)]
