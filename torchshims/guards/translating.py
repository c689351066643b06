"""Which tests of a trace can go into an ONNX file. A check is left out if it cannot, and a branch is then refused."""

from __future__ import annotations

import functools
import re
import sys
from typing import Iterable, Iterator, NoReturn, Sequence

from torchshims.capture import graphs, tracing
from torchshims.capture.conditions import Condition
from torchshims.capture.retry import Fact
from torchshims.core.aliases import Value
from torchshims.core.places import Place
from torchshims.guards import words

_REGISTRIES = ("torch.onnx._internal.torchscript_exporter.registration", "torch.onnx._internal.registration")
_LIKE = re.compile(r"aten::(new_\w+|\w+_like)$")  # These take only a dtype or a shape from their first argument.


class Guarded:
    def __init__(self) -> None:
        self.ops: dict[Place, set[str]] = {}  # those of each line's tests
        self.branches: set[Place] = set()


def possible(assumed: Sequence[Condition]) -> list[Condition]:
    assumed = [each for each in assumed if not is_left_out(each.exit.cause, each.is_check)]
    ops = [_ops(test.node.output() for test in each.tests) if each.is_on_values else set() for each in assumed]
    unused = (
        _unused_inputs([each for each in assumed if not each.is_check])
        if any(each.is_check for each in assumed)
        else set()
    )
    kept = []
    for each, kinds in zip(assumed, ops):
        if not each.is_check or (all(_has_rule(kind, tracing.opset()) for kind in kinds) and not _reads(each, unused)):
            note(each.exit.cause, kinds, each.is_check)
            kept.append(each)
    return kept


def note(place: Place, ops: set[str], is_check: bool) -> None:
    guarded = tracing.run().state(Guarded)
    guarded.ops.setdefault(place, set()).update(ops)
    guarded.branches.update(() if is_check else [place])


def is_left_out(place: Place, is_check: bool) -> bool:
    """An earlier attempt has failed with this line's test. If this one succeeds, that was the cause."""
    run = tracing.run()
    if place in run.plan.unguarded_lines and not is_check:
        run.on_success.append(functools.partial(_refuse, place))
    return place in run.plan.unguarded_lines


def _refuse(place: Place) -> NoReturn:
    raise words.refusal([(place, f"the exporter cannot translate the test at opset {tracing.opset()}")])


def _unused_inputs(branches: Sequence[Condition]) -> set[Value]:
    """Those that the file may lack, unless a check reads them. One that gives only its sizes may be folded away."""
    tracing.hold_outputs()
    ends = {tracing.recording().held[1], *(test.node for each in branches for test in each.tests)}  # type: ignore[index]

    def results(value: Value) -> Iterator[Value] | None:
        uses = [use for use in value.uses() if not _takes_no_values(use.user.kind(), use.offset)]
        if any(use.user in ends for use in uses):
            return None
        return (each for use in uses for each in use.user.outputs())

    given = filter(tracing.depends_on_input, tracing.recording().tracer.graph().inputs())
    return {each for each in given if not graphs.reaches(each, results, {})}


def _takes_no_values(kind: str, position: int) -> bool:
    return kind in graphs.SIZES or bool(_LIKE.match(kind) and not position) or (kind, position) == ("aten::type_as", 1)


def _reads(check: Condition, inputs: set[Value]) -> bool:
    def sources(value: Value) -> Iterator[Value] | None:
        return None if value in inputs else iter(graphs.inputs_of(value.node()))

    return bool(inputs) and any(graphs.reaches(test.node.output(), sources, {}) for test in check.tests)


def _has_rule(kind: str, opset: int) -> bool:
    """To find that out by trying would run the model again."""
    namespace, _, name = kind.partition("::")
    if namespace != "aten" or name[0] == "_" or name[0].isupper():
        return True
    registry = next(filter(None, (getattr(sys.modules.get(home), "registry", None) for home in _REGISTRIES)), None)
    if registry:
        return bool(registry.is_registered_op(kind.rstrip("_"), max(opset, 9)))
    homes = (sys.modules.get(f"torch.onnx.symbolic_opset{each}") for each in range(9, max(opset, 9) + 1))
    return any(hasattr(home, name.rstrip("_")) for home in homes)


def _ops(tests: Iterable[Value], depth: int = 8) -> set[str]:
    names, nodes = set(), {test.node() for test in tests}
    for _ in range(depth):
        nodes = {value.node() for node in nodes for value in graphs.inputs_of(node)}
        names |= {node.kind() for node in nodes}
    return names


def examine(error: Exception) -> None:
    """A test may need an op that the exporter lacks. If the error names none of theirs, the checks go first."""
    run = tracing.run()
    guarded = run.state(Guarded)
    mentioned = {f"aten::{name}" for name in re.findall(r"operator '?(?:aten::|::)?(\w+)", str(error))}
    named = [line for line, ops in guarded.ops.items() if ops & mentioned]
    run.report(Fact.GUARDED_ONNX, *(named or guarded.ops.keys() - guarded.branches or guarded.ops))
