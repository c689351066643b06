"""Finds the widened axes on which the graph would be wrong, or would raise, on the real example.

torch has taken each size for at least 2, and the model has decided on ours. Nothing is computed on real data here.
"""

from __future__ import annotations

import functools
import logging
from typing import Iterator

import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree

from torchshims.capture import exporting, leftovers
from torchshims.capture.conditions import exported
from torchshims.capture.conditions.exported import Expression
from torchshims.capture.retry import Fact
from torchshims.core.aliases import FxNode, Module, Passed
from torchshims.core.changes import Changes
from torchshims.core.shim import torch_is_before
from torchshims.shims.numbers.export_ones.widening import Widened, give_up, is_symbolic, symbols_in


def check(module: Module) -> None:
    run = exporting.run()
    now = run.state(Widened)
    if not now.ones:
        return
    quiet = Changes()
    try:
        quiet.set(logging.getLogger(FakeTensorMode.__module__), "disabled", True)  # It logs each op that fails.
        # The first is the cause. Any later one may only follow from it, and the next attempt will show that.
        fault = next(_faults(now, module), None)
    except Exception:  # A graph that could not be checked must not count.
        fault = set()
    finally:
        quiet.undo()
    if fault is not None:
        give_up(Fact.NEEDED_ONE, now.suspects(fault), as_constants=bool(now.read))
        return

    def plain(value: Passed, is_cached: bool) -> object:
        return now.plain(value) if is_symbolic(value) and now.behind(symbols_in(value)) else value

    leftovers.replace(run.snapshot, plain)


def _faults(now: Widened, module: Module) -> Iterator[set[Expression]]:
    """The symbols behind each."""
    if now.read:
        yield now.read
    environment = now.sizes[0][0].node.shape_env
    assumed = [
        *((each.expression, each.value) for each in exported.of_program(module, with_equal_axes=True)),
        *exporting.run().state(exported.Trusted).answers.items(),
        *((guard.expr, True) for guard in environment.guards),
    ]
    for expression, value in assumed:
        if type(value)(now.at_example(expression)) != value:
            yield expression.free_symbols
    for size, real in now.sizes:
        if now.plain(size) != real:
            yield size.node._expr.free_symbols
    for size in now.unnamed:
        if environment.bound_sympy(size.node.expr).lower > max(now.plain(size), 2):  # A bound of 2 is not enforced.
            yield size.node.expr.free_symbols
    nodes = [node for each in module.modules() if hasattr(each, "graph") for node in each.graph.nodes]
    written = {memory for node in nodes for memory in _memory(_written_by(node))}
    mode = FakeTensorMode()
    for node in nodes:
        if str(node.target).startswith("aten._assert_async"):
            holds, symbols = _from_sizes(now, node.args[0])
            if holds is not None and not holds:
                yield symbols
        elif node.target is torch.ops.higher_order.cond and not exporting.for_onnx():
            if not _can_be_decomposed(now, node):
                tested = symbols_in(_held(node.args[0]))
                yield tested if now.behind(tested) else symbols_in(_held(node))
        elif node.op == "call_function" and not _is_alike(now, node, mode, written):
            yield symbols_in(_held(node.all_input_nodes))


def _can_be_decomposed(now: Widened, cond: FxNode) -> bool:
    """Where the sides differ in a size, `run_decompositions` asserts the least that it can be with sizes of 2."""
    sides = [getattr(cond.graph.owning_module, each.target).graph.output_node() for each in cond.args[1:3]]
    if len({str(_outline(_held(side.args))) for side in sides}) == 1:
        return True
    sizes = (size for each in pytree.tree_leaves(_held(cond)) for size in getattr(each, "shape", ()))
    widened = (size for size in sizes if now.behind(symbols_in(size)))
    return all(size.node.shape_env.bound_sympy(size.node.expr).lower <= now.plain(size) for size in widened)


def _held(tree: object) -> Passed:
    return torch.fx.map_arg(tree, lambda node: node.meta.get("val"))


def _memory(tree: object) -> set[int]:
    tensors = (each for each in pytree.tree_leaves(tree) if isinstance(each, torch.Tensor))
    return {each.untyped_storage()._cdata for each in tensors if each.layout == torch.strided}


def _written_by(node: FxNode) -> object:
    declared = node.target._schema.arguments if hasattr(node.target, "_schema") else []
    given = {**dict(zip((each.name for each in declared), node.args)), **node.kwargs}
    return _held([given.get(each.name) for each in declared if each.alias_info and each.alias_info.is_write])


def _is_alike(now: Widened, node: FxNode, mode: FakeTensorMode, written: set[int]) -> bool:
    """Whether the op does on the example what torch has worked out for it. `squeeze` and `x[:2]` do not."""
    operands, result = _held((node.args, node.kwargs)), node.meta.get("val")
    is_block = isinstance(node.target, torch._ops.HigherOrderOperator)  # Its own nodes are checked.
    if is_block or not now.behind(symbols_in(operands)):
        return True
    from_data = free_unbacked_symbols([each for each in pytree.tree_leaves((operands, result)) if _has_sizes(each)])
    try:
        with mode:
            args, kwargs = pytree.tree_map(now.plain, operands)
            got, wanted = node.target(*args, **kwargs), pytree.tree_map(now.plain, result)
    except Exception:
        return bool(from_data)  # The sizes that stand in for those from the data may not fit each other.
    if node.meta.get("unbacked_bindings") or str(node.target).startswith("aten.sym_stride"):
        return True
    # On size 1, `reshape` and `contiguous` may share the memory that they otherwise copy.
    shares = bool(_memory(got) & _memory((args, kwargs))), bool(_memory(result) & _memory(operands))
    if shares == (True, False) and written & _memory((operands, result)):
        now.read |= symbols_in(operands)
        return False
    is_alike = result is None or _outline(got) == _outline(wanted)
    if not is_alike and str(node.target).startswith("aten.slice.") and torch_is_before("2.10"):
        now.read |= symbols_in(operands)  # The ONNX exporter's own symbol would get the same wrong size there.
    return is_alike


def _has_sizes(value: object) -> bool:
    return is_symbolic(value) or isinstance(value, torch.Tensor)


def _outline(tree: object) -> list[object]:
    return [getattr(each, "shape", each) for each in pytree.tree_leaves(tree)]


def _from_sizes(now: Widened, test: FxNode) -> tuple[Passed, set[Expression]]:
    """A guard's test on the example, with the symbols that it reads. The test is None if it depends on data."""
    symbols: set[Expression] = set()

    @functools.lru_cache(maxsize=None)
    def compute(node: FxNode) -> Passed:
        held = node.meta.get("val")
        if is_symbolic(held) and held.node.has_hint() or isinstance(held, (int, float)):
            symbols.update(symbols_in(held))
            return now.plain(held)
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if not isinstance(node.target, torch._ops.OpOverload) or is_random or getattr(held, "shape", None) != ():
            return None
        if any(compute(each) is None for each in node.all_input_nodes):
            return None
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), compute)
        return node.target(*args, **kwargs)

    return compute(test), symbols
