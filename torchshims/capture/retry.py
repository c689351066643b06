"""The one place that decides whether a model is captured again, and how.

An attempt follows a `Plan`, and shims report each `Fact` that they find. The first row of a table whose fact was
reported, and which leads to a plan that has not been tried, gives the next attempt.
"""

from __future__ import annotations

import enum
from typing import Any, Callable, FrozenSet, Mapping, NamedTuple, Sequence

from torchshims.core import GUARDS
from torchshims.core.aliases import Owner
from torchshims.core.places import Place

MOST_ATTEMPTS = 10  # The last one is made with the guards alone.


class Plan(NamedTuple):
    """How an attempt differs from the first."""

    without: frozenset[str] = frozenset()  # shims
    sizes_as_ints: bool = False  # Traced and symbolic sizes pass for the ints that they are in eager code.
    branches: frozenset[Any] = frozenset()  # the notes of `flow`
    custom_ops: frozenset[str] = frozenset()  # For ONNX, these are recorded by their Python bodies.
    # For a trace:
    frozen_lines: frozenset[Place] = frozenset()  # A number that is converted there is a constant.
    plain_ops: frozenset[tuple[Owner, str]] = frozenset()  # These get ints for sizes.
    misread_lines: frozenset[Place] = frozenset()  # A list of sizes is an index there, which guards refuse.
    same_results: frozenset[Place] = frozenset()  # A call there that returns its argument is taken to do so always.
    as_module: bool = False  # A function is traced as the `forward` of the modules that it uses.
    inlines_functions: bool = False  # An autograd Function's `forward` is called like any other function.
    checks_with_swaps: bool = False  # The second trace of `check_trace` has the swaps, also if no shim has acted.
    checks_apart: bool = False  # `check_trace` compares two traces without guards, and a third has them.
    # For the TorchScript-based ONNX exporter:
    unguarded_lines: frozenset[Place] = frozenset()
    keeps_bools: bool = False
    plain_arguments: frozenset[int] = frozenset()  # The model gets a followed number for these, and no tensor.
    packs_by_gather: bool = False
    # For `torch.export`:
    frozen_symbols: frozenset[str] = frozenset()  # A symbol is named after its input, so alike in every attempt.
    freezes_logarithms: bool = False
    attributes_vary: bool = False
    lengths: frozenset[int] = frozenset()  # Which of the model's calls of `tolist` and `numpy` give lengths.
    answers_asarray: bool = False
    refuses_arrays: bool = False
    replaces_vmap: bool = False
    # Each input and axis here keeps the example's size of 1. The flag makes that a constant for ONNX too.
    fixed_ones: frozenset[tuple[int, int, bool]] = frozenset()
    skips_caches: bool = False
    # For FX:
    repairs_fx: bool = False
    requested_by: frozenset[str] = frozenset()  # The shims that asked for that, though torch took the model.
    written: frozenset[int] = frozenset()  # The addresses of the model's tensors that the graph writes to.


class Fact(enum.Enum):
    """What an attempt may find. Where a row below needs details, such as lines or names, they are reported with it."""

    NUMBER_AS_DATA = "an op took a followed number for a tensor"
    UNSEEN_WRITE = "a tensor of sizes was written to behind the tracer's back"
    SHARED_WRITE = "the model writes to a tensor that a call has returned as it got it"
    MISREAD_SIZE = "an op took a size for a tensor"
    OPAQUE_FUNCTION = "the exporter has no rule for an autograd Function"
    TESTED_ARGUMENT = "the model asks whether an argument is a number"
    UNPAIRED_PACK = "a pack has no pad to cancel against"
    WRITTEN_CONSTANT = "the model writes to a tensor that was taken for a constant"
    LISTED_LENGTHS = "a list or an array has reached pack_padded_sequence"
    CALL_OF_ASARRAY = "numpy asked for a tensor's values"
    UNPACKED_ARRAY = "an array was no lengths after all"
    UNGUARDED_WINNER = "ONNX would drop the guard of a min or max"
    UNFINISHED_REPAIR = "a repair cannot be completed"
    LOST_WRITE = "FX writes to a constant"
    WRITTEN_STATE = "the graph writes to a tensor that was read before"
    BRANCH = "a branch has another side, or a loop other counts"
    CACHED_NUMBER = "a followed number may have been the key of a cache"
    NEEDED_ONE = "the model depends on a size of 1 in the example"

    SPARED_CHECK = "check_trace found two graphs, of which one had no swaps"
    GUARDED_CHECK = "check_trace found two graphs, which may differ only in their guards"
    CUSTOM_OP = "ONNX has no rule for a custom op"
    FAILED_BRANCH = "the capture has failed with both sides of a branch"
    TRAINABLE_CLOSURE = "a function uses trainable modules"
    FAILED_FUNCTION = "the tracer has failed on an autograd Function"
    FAILED_VMAP = "the capture has failed on vmap"
    GUARDED_ONNX = "the exporter may lack an op of a guard"
    BOOL_AS_TENSOR = "the exporter made a tensor of a bool"
    CACHED_SYMBOL = "a symbolic number may have been the key of a cache"
    FAILED_WIDER = "the export has failed with another size in place of the example's 1"
    OWN_ERROR = "eager mode would raise this error too"
    LOGARITHM_AS_SIZE = "a logarithm was needed as a size"
    HASHED_SYMBOL = "a symbolic number was hashed"
    LISTED_SIZE = "torch cannot index with a list that holds a size"
    FOLLOWED_NUMBER = "a number was followed"
    REFUSED_SIZE = "an op refused a size"
    READ_SIZE = "the model has read a size"
    REFUSED_WIDER = "a symbolic size was refused in place of the example's 1"
    PACKED_ONNX = "the model packs a sequence"
    REFUSED_BY_FX = "FX refused the model"
    FAILED_FX_REPAIR = "the model cannot be traced with the FX shims"
    OPTIONAL_SHIM = "a shim has kept a value dynamic, where a later step may need the constant"


Details = FrozenSet[Any]
Change = Callable[[Plan, Details], Plan]


def _turn_on(field: str) -> Change:
    return lambda plan, details: plan._replace(**{field: True})  # type: ignore[arg-type]


def _add_to(field: str) -> Change:
    return lambda plan, details: plan._replace(**{field: getattr(plan, field) | details})


def _without_numbers(plan: Plan, shims: Details) -> Plan:
    return plan._replace(without=plan.without | shims, sizes_as_ints=False, plain_ops=frozenset())


# With one of these facts the graph would be wrong, or refused later. So they count whether or not the attempt failed.
ALWAYS: Sequence[tuple[Fact, Change]] = [
    (Fact.NUMBER_AS_DATA, _add_to("frozen_lines")),
    (Fact.UNSEEN_WRITE, _add_to("frozen_lines")),
    (Fact.SHARED_WRITE, _add_to("same_results")),
    (Fact.MISREAD_SIZE, _turn_on("sizes_as_ints")),
    (Fact.OPAQUE_FUNCTION, _turn_on("inlines_functions")),
    (Fact.TESTED_ARGUMENT, _add_to("plain_arguments")),
    (Fact.UNPAIRED_PACK, _turn_on("packs_by_gather")),
    (Fact.WRITTEN_CONSTANT, _turn_on("attributes_vary")),
    (Fact.CALL_OF_ASARRAY, _turn_on("answers_asarray")),
    (Fact.LISTED_LENGTHS, _add_to("lengths")),
    (Fact.UNPACKED_ARRAY, _turn_on("refuses_arrays")),
    (Fact.UNGUARDED_WINNER, _add_to("frozen_symbols")),
    (Fact.UNFINISHED_REPAIR, _add_to("without")),
    (Fact.LOST_WRITE, lambda plan, shims: plan._replace(repairs_fx=True, requested_by=shims)),
    (Fact.WRITTEN_STATE, _add_to("written")),
    (Fact.CACHED_NUMBER, _turn_on("skips_caches")),
    (Fact.BRANCH, _add_to("branches")),
    (Fact.NEEDED_ONE, _add_to("fixed_ones")),
]
# These are guesses at the cause of an error, the cheapest loss first. None ends the search.
AFTER_ERROR: Sequence[tuple[Fact, Change | None]] = [
    (Fact.SPARED_CHECK, _turn_on("checks_with_swaps")),
    (Fact.GUARDED_CHECK, _turn_on("checks_apart")),
    (Fact.CUSTOM_OP, _add_to("custom_ops")),
    (Fact.FAILED_BRANCH, _add_to("branches")),
    (Fact.TRAINABLE_CLOSURE, _turn_on("as_module")),
    (Fact.FAILED_FUNCTION, _turn_on("inlines_functions")),
    (Fact.FAILED_VMAP, _turn_on("replaces_vmap")),
    (Fact.GUARDED_ONNX, _add_to("unguarded_lines")),
    (Fact.BOOL_AS_TENSOR, _turn_on("keeps_bools")),
    (Fact.CACHED_SYMBOL, _turn_on("skips_caches")),
    (Fact.FAILED_WIDER, _add_to("fixed_ones")),
    (Fact.OWN_ERROR, None),
    (Fact.LOGARITHM_AS_SIZE, _turn_on("freezes_logarithms")),
    (Fact.HASHED_SYMBOL, _add_to("frozen_symbols")),
    (Fact.LISTED_SIZE, _add_to("misread_lines")),
    (Fact.FOLLOWED_NUMBER, _without_numbers),
    (Fact.REFUSED_SIZE, _add_to("plain_ops")),
    (Fact.READ_SIZE, lambda plan, shims: plan._replace(without=plan.without - shims, sizes_as_ints=True)),
    (Fact.REFUSED_WIDER, _add_to("fixed_ones")),
    (Fact.PACKED_ONNX, _turn_on("packs_by_gather")),
    (Fact.REFUSED_BY_FX, _turn_on("repairs_fx")),
    (Fact.FAILED_FX_REPAIR, lambda plan, details: Plan(without=plan.requested_by)),
    (Fact.OPTIONAL_SHIM, _add_to("without")),
]


class Attempt(NamedTuple):
    plan: Plan
    facts: Mapping[Fact, Details]
    acted: frozenset[str]  # the shims that changed something
    error: Exception | None


def next_plan(attempts: Sequence[Attempt], shims: frozenset[str]) -> tuple[Fact, Plan] | None:
    """The plan that follows the last of these attempts, with the reason for it. None if that attempt is final."""
    last = attempts[-1]
    # `flow` counts its own attempts, so that they take none from the other repairs.
    count = 1 + sum(_counts(a.plan, b.plan) for a, b in zip(attempts, attempts[1:]))
    for fact, change in (*ALWAYS, *(AFTER_ERROR if last.error else ())):
        if fact in last.facts and count < MOST_ATTEMPTS:
            if change is None:
                return None
            # If the error has outlasted the guards, they were not its cause, and the next guess gets them back.
            start = last.plan if fact is Fact.GUARDED_ONNX else last.plan._replace(unguarded_lines=frozenset())
            plan = change(start, last.facts[fact])
            if plan.fixed_ones != start.fixed_ones:
                # That is another example, which may not need what was given up for the last one.
                first = attempts[0].plan
                plan = plan._replace(without=first.without, branches=first.branches, frozen_symbols=frozenset())
            if plan != start and not any(_repeats(plan, each) for each in attempts):
                is_last = count + 1 == MOST_ATTEMPTS and _counts(start, plan)
                plan = plan if not is_last else Plan(without=shims - {GUARDS})
                return None if any(plan == each.plan for each in attempts) else (fact, plan)
    return None


def _counts(before: Plan, after: Plan) -> bool:
    return before.branches == after.branches or before.fixed_ones != after.fixed_ones


def _repeats(plan: Plan, attempt: Attempt) -> bool:
    """An attempt that has failed would also fail without shims that did nothing in it."""
    if attempt.error is None or not plan.without >= attempt.plan.without:
        return plan == attempt.plan
    return plan._replace(without=attempt.plan.without) == attempt.plan and plan.without.isdisjoint(attempt.acted)
