"""In a static trace, gives an op the example's value of a number that comes from sizes, and assumes that value.

That happens only where an op takes the number. One that is only compared or printed costs no guard.
"""

from __future__ import annotations

from typing import Iterator

from torchshims.capture import graphs, static, tracing
from torchshims.capture.conditions import assumptions
from torchshims.capture.numbers import ledger, rebinding
from torchshims.capture.numbers.ledger import Entry, Operand
from torchshims.capture.static import Needs
from torchshims.core import STATIC, places
from torchshims.core.aliases import Graph, Node, Value
from torchshims.core.places import Place

# For each op, the parameters that are no options: a converter that takes other sizes can compute these.
_SIZES = {
    "size": "view expand zeros ones empty full new_zeros new_ones new_empty new_full rand randn",
    "shape": "reshape",
    "output_size": "upsample_nearest1d upsample_nearest2d upsample_linear1d upsample_bilinear2d upsample_bicubic2d",
    "pad": "pad constant_pad_nd",
    "start": "slice narrow arange",
    "end": "slice arange",
    "length": "narrow",
    "index": "select",
    "repeats": "repeat",
    "shifts": "roll",
}


def fixed(entry: Entry, is_option: bool = False) -> Operand:
    """The plain number if it has to be a constant here, and else the entry."""
    if not entry.ledger.is_recording() or not _has_to_be_constant(entry, is_option):
        return entry
    _assume(entry)
    return entry.plain


def as_on_stock(entry: Entry) -> Operand:
    """Like `fixed`, except that what stock torch computes in the graph stays there."""
    return entry if entry.is_tensor_on_stock else fixed(entry)


def _assume(entry: Entry, place: Place | None = None) -> None:
    """A converter or another machine may round a float differently, so the test is on the ints behind it."""
    pending, seen = [entry], set()
    while pending:
        each = pending.pop()
        if each not in seen:
            seen.add(each)
            if each.parents and (each.is_rounded or each.tensor.is_floating_point()):
                pending += each.parents
            else:
                words, ((test, _),) = each.equals(each.plain)
                static.assume(words, assumptions.copy(test), place)


def takes_sizes(op: str) -> bool:
    return any(op in ops.split() for ops in _SIZES.values())


def _has_to_be_constant(entry: Entry, is_option: bool) -> bool:
    return entry.may_be_fixed and (static.choice().needs is Needs.EVERYTHING or is_option or entry.is_rounded)


def fix_takers(graph: Graph, entry: Entry, value: Value) -> None:
    """For the ops that have taken the entry as a number, by this value of the finished graph."""
    for unpacking in [use.user for use in value.uses() if use.user.kind() in graphs.UNPACKING]:
        number = unpacking.output()
        takers = list(_takers(number))
        is_option = entry.may_be_fixed and any(_is_option(*taker) for taker in takers)
        if not takers or not (_has_to_be_constant(entry, is_option) or all(map(_counts_results, takers))):
            continue
        place, count = places.of_users_node(takers[0][0]), len(static.assumptions())
        newest = tracing.value_of(ledger.constant(0, False))
        _take_winner(unpacking, entry, place) if entry.is_tensor_on_stock else _assume(entry, place)
        for assumption in static.assumptions()[count:]:
            _move(assumption.tests[0][0], newest, unpacking)
        if not entry.is_tensor_on_stock:
            is_int = ledger.is_int(entry.plain) and number.type().kind() != "FloatType"
            number.replaceAllUsesWith(graphs.constant(graph, unpacking, (int if is_int else float)(entry.plain)))


def _move(test: Value, newest: Value, place: Node) -> None:
    """Move the test's own nodes into the child module that it is about, which would else have to return its sizes."""
    if test.unique() > newest.unique():
        for operand in test.node().inputs():
            _move(operand, newest, place)
        test.node().moveBefore(place)


def _take_winner(unpacking: Node, entry: Entry, place: Place | None) -> None:
    """After `min` or `max`, stock torch goes on with the size that has won on the example."""
    winner = entry
    while winner.on_stock:
        winner = winner.on_stock
    if winner is not entry and winner.tensor.dtype == entry.tensor.dtype:
        words, ((test, _),) = entry.equals(winner)
        static.assume(words, assumptions.copy(test), place)
        unpacking.replaceInput(0, winner.value)


def _takers(number: Value) -> Iterator[tuple[Node, int]]:
    """Each op that takes this, alone or in a list, and at which position."""
    for use in number.uses():
        yield from _takers(use.user.output()) if use.user.kind() == "prim::ListConstruct" else [(use.user, use.offset)]


def _counts_results(taker: tuple[Node, int]) -> bool:
    """No trace can follow that, and a computed count keeps it from ONNX. So it is fixed also where nothing else is."""
    return (taker[0].kind(), taker[1]) == ("aten::chunk", 1) and tracing.TRACER.has(STATIC)


def _is_option(op: Node, position: int) -> bool:
    (parameter,) = rebinding.arguments_of(op)[position : position + 1] or [""]
    return op.kind()[len("aten::") :] not in _SIZES.get(parameter, "").split()
