"""Gives torch an example that is larger where the user's has a dynamic size of 1. It reads only the shapes."""

from __future__ import annotations

import functools
import sys
from typing import Callable, Iterable, Tuple

import sympy
import torch
from torch.export.dynamic_shapes import _combine_args, _tree_map_with_path
from torch.utils import _pytree as pytree

from torchshims.capture import exporting
from torchshims.capture.conditions.exported import Expression
from torchshims.capture.retry import Fact
from torchshims.core.aliases import Function, Module, Passed, Size, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.shims.numbers import _caches

Axis = Tuple[int, int]  # an input's place among all leaves, and one of its axes

# With 2, `x[1:]` would have size 1, and torch would fix the axis for that.
_WIDE = 3


class Widened:
    """What the present attempt has widened."""

    def __init__(self) -> None:
        self.ones: dict[Axis, Size] = {}  # Each has its symbolic size, once torch has made that.
        self.left: list[Axis] = []  # An earlier attempt has given these up, and torch has a symbol for them.
        self.sizes: list[tuple[Size, int]] = []  # All symbolic sizes of the inputs, each with the real example's.
        self.unnamed: list[Size] = []  # The program enforces the bounds that torch works out for these.
        self.read: set[Expression] = set()  # The model has learned or done something with these that is special to 1.

    def behind(self, symbols: Iterable[Expression]) -> list[Axis]:
        """The widened axes that these symbols stand for. torch keeps one symbol for all sizes that are equal."""
        wanted = set(symbols)
        return [
            axis
            for axis, size in self.ones.items()
            if hasattr(size, "node") and wanted & (size.node._expr.free_symbols | size.node.expr.free_symbols)
        ]

    def suspects(self, symbols: Iterable[Expression] = ()) -> list[Axis]:
        """The axes to give up for a fault with these symbols. A first axis is mostly the batch, so it goes last."""
        axes = self.behind(symbols) or list(self.ones)
        return [axis for axis in axes if axis[1]] or axes

    @functools.cached_property
    def _values(self) -> dict[Expression, Expression]:
        return {size.node._expr: sympy.Integer(real) for size, real in self.sizes}

    def at_example(self, expression: Expression) -> Expression:
        """Its value on the real example. A number from the data has none, and gets an ordinary size."""
        known = expression.xreplace(self._values)
        environment = self.sizes[0][0].node.shape_env
        hints = exporting.examples_of(environment)
        return known.xreplace({symbol: hints.get(symbol, sympy.Integer(_WIDE)) for symbol in known.free_symbols})

    def plain(self, value: Passed) -> Passed:
        """A symbolic number or a fake tensor, as it is on the real example. Call it in a fake mode for a tensor."""
        if isinstance(value, torch.Tensor):
            shape, strides = ([self.plain(each) for each in sizes] for sizes in (value.shape, value.stride()))
            return torch.empty_strided(shape, strides, dtype=value.dtype, device=value.device)
        return value.node.pytype(self.at_example(value.node.expr)) if is_symbolic(value) else value


def give_up(fact: Fact, axes: Iterable[Axis], as_constants: bool = False) -> None:
    """`torch.export` makes a constant of such an axis anyway. The ONNX exporter keeps a symbol, which may be right."""
    exporting.run().report(fact, *((*axis, as_constants) for axis in axes))
    exporting.run().at_end.append(_caches.forget_fakes)


def is_symbolic(value: object) -> bool:
    return type(value) in (torch.SymInt, torch.SymFloat, torch.SymBool)


def symbols_in(value: Passed) -> set[Expression]:
    """Of a number, of a tensor's shape, or of a tree of those."""
    sizes = (size for each in pytree.tree_leaves(value) for size in getattr(each, "shape", [each]))
    return {symbol for size in sizes if is_symbolic(size) for symbol in size.node.expr.free_symbols}


def swap(on_widened: Callable[[], None], patches: Patches) -> None:
    patches.wrap(sys.modules[exporting.MODULE], "make_fake_inputs", functools.partial(_make_inputs, on_widened))


def _make_inputs(
    on_widened: Callable[[], None],
    call: Call,
    model: Module,
    args: object,
    kwargs: object,
    shapes: object,
    **rest: object,
) -> object:
    # A draft computes on the example's real values, and a user who has asked for torch's own way gets that.
    is_oblivious = torch.fx.experimental._config.backed_size_oblivious and not exporting.for_onnx()
    if not shapes or is_oblivious or torch._functorch.config.fake_tensor_propagate_real_tensors:
        return call.unchanged()
    leaves, tree = pytree.tree_flatten((args, kwargs))
    if not any(1 in each.shape for each in leaves if _is_plain(each)):
        return call.unchanged()
    dims: dict[Axis, Passed] = {}
    try:
        arguments = _combine_args(model, args, kwargs)
        _each_shape(lambda place, shape: dims.update(_dynamic(place, shape)), arguments, shapes, leaves)
    except Exception:  # torch has better words for shapes that do not fit the arguments.
        return call.unchanged()
    sizes = {(place, axis): leaves[place].shape[axis] for place, axis in dims}
    now, fixed = exporting.run().state(Widened), exporting.run().plan.fixed_ones
    wide = _wider(dims, sizes, {(place, axis) for place, axis, _ in fixed})
    constant = {(place, axis) for place, axis, is_constant in fixed if is_constant and exporting.for_onnx()}
    now.left = [(place, axis) for place, axis, _ in fixed if exporting.for_onnx() and (place, axis) not in constant]
    if not wide and not constant:
        return call.unchanged()
    if constant:
        shapes = _each_shape(functools.partial(_without, constant), arguments, shapes, leaves)
    now.ones = {axis: None for axis in wide if sizes[axis] == 1}
    stand_ins = {
        id(leaves[place]): _like(leaves[place], {axis: size for (at, axis), size in wide.items() if at == place})
        for place in {place for place, _ in wide}
    }
    given = pytree.tree_unflatten([stand_ins.get(id(each), each) for each in leaves], tree)
    with call.checking():
        made = call.stock(model, *given, shapes, **rest)
    fakes = pytree.tree_leaves(made[1:3])
    now.ones = {(place, axis): fakes[place].shape[axis] for place, axis in now.ones}
    pairs = (pair for fake, real in zip(fakes, leaves) if _is_plain(real) for pair in zip(fake.shape, real.shape))
    now.sizes = [(size, real) for size, real in pairs if is_symbolic(size)]
    if exporting.for_onnx():
        # That exporter lets every size be 0 or 1. Its ops would then assume that ours is not 1, and guard that.
        for size in filter(is_symbolic, now.ones.values()):
            environment, symbol = size.node.shape_env, size.node._expr
            environment.constrain_symbol_range(symbol, 2, environment.var_to_range[symbol].upper)
    else:
        unnamed = (fakes[place].shape[axis] for (place, axis), dim in dims.items() if not hasattr(dim, "__name__"))
        now.unnamed = list(filter(is_symbolic, unnamed))
    on_widened()
    return made


def _is_plain(value: Passed) -> bool:
    return type(value) is torch.Tensor and value.layout == torch.strided and not (value.is_nested or value.is_quantized)


def _each_shape(change: Function, arguments: dict[str, object], shapes: Passed, leaves: list[Passed]) -> Passed:
    """`dynamic_shapes`, with what `change` makes of each tensor's place and its `Dim`s by axis."""
    places = {id(each): place for place, each in enumerate(leaves)}

    def visit(path: object, tensor: Passed, shape: Passed) -> object:
        if not shape or not _is_plain(tensor):
            return shape
        dims = shape.items() if isinstance(shape, dict) else enumerate(shape)
        return change(places[id(tensor)], {range(tensor.dim())[axis]: dim for axis, dim in dims})

    tree = arguments if isinstance(shapes, dict) else type(shapes)(arguments.values())
    return _tree_map_with_path(visit, tree, shapes)


def _dynamic(place: int, shape: dict[int, Passed]) -> dict[Axis, Passed]:
    declared = {axis: dim for axis, dim in shape.items() if not isinstance(dim, (int, type(None)))}
    return {(place, axis): dim for axis, dim in declared.items() if dim != torch.export.Dim.STATIC}


def _without(constant: set[Axis], place: int, shape: dict[int, Passed]) -> dict[int, Passed]:
    return {axis: dim for axis, dim in shape.items() if (place, axis) not in constant}


def _wider(dims: dict[Axis, Passed], sizes: dict[Axis, int], fixed: set[Axis]) -> dict[Axis, int]:
    """The sizes that change. A poor choice cannot make a program wrong, since that is checked on the real example."""
    ones = [
        axis
        for axis, dim in dims.items()
        if sizes[axis] == 1 and axis not in fixed and not hasattr(dim, "root") and (dim.min or 0) <= 1 != dim.max
    ]
    wide = dict.fromkeys(ones, min([_WIDE, *(dims[axis].max or _WIDE for axis in ones)]))
    # A decoder's mask is as long as its cache and its new tokens together, so it has to grow with them.
    inner = [axis for axis in dims if axis[1]]
    sums = {
        sizes[one] + sizes[other]: wide[one] + wide.get(other, sizes[other])
        for one in inner
        for other in inner
        if one in wide and one[0] != other[0] and sizes[other]
    }
    wide.update({axis: sums[sizes[axis]] for axis in inner if sizes[axis] in sums})
    roots = {dims[axis].__name__: size for axis, size in wide.items() if hasattr(dims[axis], "__name__")}
    for axis, dim in dims.items():
        if hasattr(dim, "root") and dim.root.__name__ in roots:  # as in `2 * batch`
            wide[axis] = dim.fn(roots[dim.root.__name__])
    return wide


def _like(tensor: Tensor, sizes: dict[int, int]) -> Tensor:
    """It has the example's order of axes in memory, and gaps if that has any, so that `contiguous` is recorded."""
    shape = [sizes.get(axis, size) for axis, size in enumerate(tensor.shape)]
    order = list(range(tensor.dim())) if tensor.is_contiguous() else list(tensor.dim_order())
    gap = int(not tensor.permute(order).is_contiguous())
    whole = torch.empty_permuted([size + gap for size in shape], order, dtype=tensor.dtype, device=tensor.device)
    return whole[tuple(map(slice, shape))].detach().requires_grad_(tensor.requires_grad)
