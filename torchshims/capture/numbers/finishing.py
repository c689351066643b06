"""Once the model has returned: freezes the numbers that cannot follow, and takes our own nodes out of the graph."""

from __future__ import annotations

import warnings

import torch

from torchshims.capture import exits, graphs, numbers, tracing
from torchshims.capture.exits.traced import may_be_for
from torchshims.capture.numbering import Numbering
from torchshims.capture.numbers import fixing, ledger, listing, rebinding, uses
from torchshims.capture.numbers.ledger import Entry, Ledger
from torchshims.capture.retry import Fact
from torchshims.core import frames, trust
from torchshims.core.aliases import Graph


def finish(graph: Graph) -> None:
    known = ledger.current()
    if not known.is_open:  # another shim has asked already
        return
    report_misuse(graph)
    listing.rebind(graph)
    _consume_indices(known)
    known.replace_leftovers()
    stale, unseen = exits.writes.stale(), uses.unseen_sizes(graph)
    for entry in known.entries:
        if entry.exit and (entry.is_provisional or entry.value.unique() in stale):
            entry.freeze()
        if uses.needs_constant(entry) or (entry.number_values and entry.plain in unseen):
            entry.freeze()
    known.is_open = False
    frozen = _back_to_stock(known)
    for entry in reversed(known.entries):
        if entry not in frozen:
            uses.adapt(graph, entry)
        _finish_entry(graph, entry, entry in frozen)
    _warn(known)


def _back_to_stock(known: Ledger) -> set[Entry]:
    """The entries that become constants.

    A consumed `min` or `max` goes on with the example's winner. That may be the wrong operand, so what is
    converted from it does not follow either.
    """
    frozen: set[Entry] = set()
    from_winner: set[Entry] = set()
    for entry in known.entries:
        is_from_winner = not from_winner.isdisjoint(entry.parents)
        if entry.exit and (entry.is_frozen or is_from_winner):
            entry.exit.followed = False
            if entry.on_stock and entry.on_stock not in frozen:
                _go_on_with(entry, entry.on_stock)
                from_winner.add(entry)
            else:
                frozen.add(entry)
        elif entry.parents and frozen.issuperset(entry.parents):
            frozen.add(entry)
        elif is_from_winner:
            from_winner.add(entry)
    return frozen


def _warn(known: Ledger) -> None:
    """In place of the warning that stock torch gives for each conversion."""
    message = "Python took this number, so the trace holds only for inputs that give the same result here."
    warned = {(each.exit.file, each.exit.line) for each in known.entries if each.exit and each.is_provisional}
    for file, line in sorted({(exit.file, exit.line) for exit in known.notes if not exit.followed} - warned):
        if frames.is_users(file):
            warnings.warn_explicit(message, torch.jit.TracerWarning, file, line)


def report_misuse(graph: Graph) -> None:
    """A number that got into an op as a tensor, unseen, changes its meaning: `torch.LongTensor(n)` is then data."""
    known, harmless = ledger.current(), {*graphs.UNPACKING, "aten::to"}
    taken = ((entry, use) for entry in known.entries for value in entry.number_values for use in value.uses())
    misused = [entry for entry, use in taken if use.user.kind() not in harmless]
    misused += _lost_axes(graph, known) if numbers.may_be_read_as_empty() else []
    for entry in misused:
        entry.freeze()
    if misused:
        lines = ((each.exit.file, each.exit.line) for each in known.entries if each.exit and each.is_frozen)
        known.run.report(Fact.NUMBER_AS_DATA, *lines)


def _lost_axes(graph: Graph, known: Ledger) -> list[Entry]:
    """`x.sum(n)` has summed over every axis. Nothing says which number it was, so these are all that may be."""
    empty = [node.output() for node in graphs.find(graph, "prim::ListConstruct") if not node.inputsSize()]
    taken = [use for value in empty for use in value.uses() if use.user.kind()[6:] not in numbers.AXES_ARE_OPTIONAL]
    ops = [use.user for use in taken if rebinding.arguments_of(use.user)[use.offset : use.offset + 1] == ["dim"]]
    rank = max((graphs.source(op).type().dim() or 0 for op in ops), default=0)
    ints = [each for each in known.entries if each.number_values and ledger.is_int(each.plain)]
    return [each for each in ints if -rank <= each.plain < rank]


def _consume_indices(known: Ledger) -> None:
    """A loop's count is frozen in every conversion of the same thing, as in `range(len(x))` and `zeros(len(x))`."""
    counts = []
    for (entry, place, _), exit in known.indices.items():
        ops = (op for value in entry.number_values for op in rebinding.takers(value))
        exit.followed = any(graphs.users_line(op) == place and may_be_for(exit, op) for op in ops)
        if not exit.followed and not trust.covers(*exit.cause):
            counts.append((entry, exit))
    earlier = {entry for entry in known.entries if entry.is_frozen}
    for entry, exit in counts:
        entry.freeze(exit.cause)
    conversions = [entry for entry in known.entries if entry.exit and counts]
    numbering = Numbering()
    sources = {entry: numbering.of(entry.value, entry.value.node()) for entry in conversions}
    counted = {sources[entry] for entry in conversions if entry.is_frozen and entry not in earlier}
    for entry in conversions:
        if sources[entry] in counted:
            entry.freeze()


def _go_on_with(entry: Entry, other: Entry) -> None:
    node, value = entry.value.node(), other.value
    if entry.tensor.dtype == other.tensor.dtype:
        node.replaceInput(0, value)


def _finish_entry(graph: Graph, entry: Entry, is_frozen: bool) -> None:
    value = entry.value
    # Each op was given a `detach` of its own, which has shown whether it took the number.
    for passed in [use.user.output() for use in value.uses() if use.user.kind() == "aten::detach"]:
        if entry.parents and not any(passed.unique() == each.unique() for each in entry.number_values):
            passed.replaceAllUsesWith(value)
    for element in entry.as_element:
        passed = tracing.value_of(element)
        with tracing.paused():
            example = element.clone()
        passed.replaceAllUsesWith(
            tracing.constant(example, passed.node()) if is_frozen else graphs.source(passed.node())
        )
    for number in entry.number_values:
        node = number.node()
        if is_frozen:
            with tracing.paused():
                dtype = torch.int64 if ledger.is_int(entry.plain) else torch.float64
                example = torch.tensor(entry.plain, dtype=dtype, device="cpu")
            node.replaceInput(0, tracing.constant(example, node))
            for user in [use.user for use in number.uses() if use.user.kind() == "aten::Int"]:
                user.output().replaceAllUsesWith(graphs.constant(graph, user, int(entry.plain)))
        else:
            fixing.fix_takers(graph, entry, number)
        number.replaceAllUsesWith(graphs.source(node))
        # Only the model's result can still hold it. `min(1, 5 / n)` is an int on the example, but may have a fraction.
        if not is_frozen and ledger.is_int(entry.plain) and entry.tensor.is_floating_point():
            before_cast = graphs.source(graphs.source(node).node())
            node.replaceInput(0, before_cast)
            number.setType(before_cast.type())
    if is_frozen:
        if tracing.for_onnx() and not entry.tensor.is_floating_point():
            uses.drop_casts(value)
        plain = ledger.constant(entry.plain, entry.tensor.is_floating_point())
        value.replaceAllUsesWith(tracing.constant(plain, value.node()))
        return
    fixing.fix_takers(graph, entry, value)
    if value.node().kind() == "aten::detach" and entry.parents:
        value.replaceAllUsesWith(graphs.source(value.node()))
