"""Once the model has returned: fixes the numbers that cannot follow, and takes our marks out of the graph."""

from __future__ import annotations

import warnings

import torch

from torchshims.capture import exits, graphs, numbers, tracing
from torchshims.capture.numbering import Numbering
from torchshims.capture.numbers import ledger, listing, rebinding, uses
from torchshims.capture.numbers.ledger import Entry, Ledger
from torchshims.capture.retry import Fact
from torchshims.core import frames
from torchshims.core.aliases import Graph


def settle(graph: Graph) -> None:
    book = ledger.current()
    if not book.is_open:  # another shim has asked already
        return
    report_misuse(graph)
    listing.rebind(graph)
    _consume_indices(book)
    book.replace_leftovers()
    stale, unseen = exits.writes.stale(), uses.unseen_sizes(graph)
    for entry in book.entries:
        if entry.exit and (entry.is_provisional or entry.value.unique() in stale):
            entry.freeze()
        if uses.needs_constant(entry) or (entry.exposed and entry.plain in unseen):
            entry.freeze()
    book.is_open = False
    fixed = _back_to_stock(book)
    for entry in reversed(book.entries):
        if entry not in fixed:
            uses.adapt(graph, entry)
        _finish(graph, entry, entry in fixed)
    _warn(book)


def _back_to_stock(book: Ledger) -> set[Entry]:
    """The entries that become constants.

    A consumed `min` or `max` goes on with the example's winner. That may be the wrong operand, so what is
    converted from it does not follow either.
    """
    fixed: set[Entry] = set()
    from_winner: set[Entry] = set()
    for entry in book.entries:
        is_from_winner = not from_winner.isdisjoint(entry.parents)
        if entry.exit and (entry.is_consumed or is_from_winner):
            entry.exit.followed = False
            if entry.on_stock and entry.on_stock not in fixed:
                _go_on_with(entry, entry.on_stock)
                from_winner.add(entry)
            else:
                fixed.add(entry)
        elif entry.parents and fixed.issuperset(entry.parents):
            fixed.add(entry)
        elif is_from_winner:
            from_winner.add(entry)
    return fixed


def _warn(book: Ledger) -> None:
    """In place of the warning that stock torch gives for each conversion."""
    message = "Python took this number, so the trace holds only for inputs that give the same result here."
    warned = {(each.exit.file, each.exit.line) for each in book.entries if each.exit and each.is_provisional}
    for file, line in sorted({(exit.file, exit.line) for exit in book.notes if not exit.followed} - warned):
        if frames.is_users(file):
            warnings.warn_explicit(message, torch.jit.TracerWarning, file, line)


def report_misuse(graph: Graph) -> None:
    """A number that got into an op as a tensor, unseen, changes its meaning: `torch.LongTensor(n)` is then data."""
    book, known = ledger.current(), {*rebinding.UNPACKING, "aten::to"}
    misused = [e for e in book.entries if any(use.user.kind() not in known for v in e.exposed for use in v.uses())]
    misused += _lost_axes(graph, book) if numbers.may_be_read_as_empty() else []
    for entry in misused:
        entry.freeze()
    if misused:
        lines = ((each.exit.file, each.exit.line) for each in book.entries if each.exit and each.is_consumed)
        book.run.report(Fact.NUMBER_AS_DATA, *lines)


def _lost_axes(graph: Graph, book: Ledger) -> list[Entry]:
    """`x.sum(n)` has summed over every axis. Nothing says which number it was, so these are all that may be."""
    empty = [node.output() for node in graphs.find(graph, "prim::ListConstruct") if not node.inputsSize()]
    taken = [use for value in empty for use in value.uses() if use.user.kind()[6:] not in numbers.AXES_ARE_OPTIONAL]
    ops = [use.user for use in taken if rebinding.arguments_of(use.user)[use.offset : use.offset + 1] == ["dim"]]
    rank = max((graphs.source(op).type().dim() or 0 for op in ops), default=0)
    return [each for each in book.entries if each.exposed and ledger.is_int(each.plain) and -rank <= each.plain < rank]


def _consume_indices(book: Ledger) -> None:
    """A loop's count is fixed in every conversion of the same thing, as in `range(len(x))` and `zeros(len(x))`."""
    counts = []
    for (entry, place), exit in book.indices.items():
        exit.followed = any(rebinding.is_used(value, place) for value in entry.exposed)
        if not exit.followed:
            counts.append(entry)
    earlier = {entry for entry in book.entries if entry.is_consumed}
    for entry in counts:
        entry.freeze()
    conversions = [entry for entry in book.entries if entry.exit and counts]
    numbering = Numbering()
    sources = {entry: numbering.of(entry.value, entry.value.node()) for entry in conversions}
    counted = {sources[entry] for entry in conversions if entry.is_consumed and entry not in earlier}
    for entry in conversions:
        if sources[entry] in counted:
            entry.freeze()


def _go_on_with(entry: Entry, other: Entry) -> None:
    node, value = entry.value.node(), other.value
    if entry.tensor.dtype == other.tensor.dtype:
        node.replaceInput(0, value)


def _finish(graph: Graph, entry: Entry, is_fixed: bool) -> None:
    value = entry.value
    for exposed in entry.exposed:
        node = exposed.node()
        if is_fixed:
            with tracing.paused():
                dtype = torch.int64 if ledger.is_int(entry.plain) else torch.float64
                example = torch.tensor(entry.plain, dtype=dtype, device="cpu")
            node.replaceInput(0, tracing.constant(example, node))
            for user in [use.user for use in exposed.uses() if use.user.kind() == "aten::Int"]:
                user.output().replaceAllUsesWith(graphs.constant(graph, user, int(entry.plain)))
        exposed.replaceAllUsesWith(graphs.source(node))
    if is_fixed:
        value.replaceAllUsesWith(
            tracing.constant(ledger.constant(entry.plain, entry.tensor.is_floating_point()), value.node())
        )
    elif entry.exit:
        value.replaceAllUsesWith(graphs.source(value.node()))
