"""An op as torch's own decomposition or composite kernel writes it, for any size.

That code is made for symbols and not for the tracer. So it runs on fake tensors, and the ops that it gave are traced.
"""

from __future__ import annotations

import functools
import operator
from typing import Sequence

import torch

from torchshims.capture import graphs, tracing, trees
from torchshims.core.aliases import Function, Module, Passed, Tensor
from torchshims.core.shim import torch_is_before
from torchshims.shims.onnx._rules import tools
from torchshims.shims.onnx._rules.table import NotCovered
from torchshims.shims.onnx.onnx_ops.calls import Input, NodeCall

_OPERATORS: dict[str, Function] = dict(
    Add=operator.add, Mul=operator.mul, Pow=operator.pow, And=operator.and_, Or=operator.or_
)
_OPERATORS.update(Equality=operator.eq, Unequality=operator.ne, LessThan=operator.le, GreaterThan=operator.ge)
_OPERATORS.update(StrictLessThan=operator.lt, StrictGreaterThan=operator.gt, Mod=operator.mod, PythonMod=operator.mod)
_OPERATORS.update(dict.fromkeys(["FloorDiv", "CleanDiv"], functools.partial(torch.div, rounding_mode="floor")))
_OPERATORS.update(dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], lambda a, b: a.double() / b.double()))
_OPERATORS.update(Max=lambda a, b: torch.where(a > b, a, b), Min=lambda a, b: torch.where(a < b, a, b))
_OPERATORS.update(Not=operator.invert, ToFloat=torch.Tensor.double, TruncToInt=torch.Tensor.long, Identity=operator.pos)
_SYMBOLS = tuple(getattr(torch, name) for name in ("SymInt", "SymFloat", "SymBool") if hasattr(torch, name))


def function_for(call: NodeCall) -> Function | None:
    """From the call's inputs to its results. None if torch has no other way to write the op."""
    if torch_is_before("2.4"):
        return None
    from torch._decomp import decomposition_table

    op = getattr(getattr(torch.ops.aten, call.schema.name.partition("::")[2]), call.schema.overload_name or "default")
    is_composite = op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    body = op.decompose if is_composite else decomposition_table.get(op)
    if body is None:
        return None
    # torch takes a size of 1 for a constant. Where that axis does not broadcast, it works with a 2 as well.
    try:
        return _Program(call, body, least=2).run
    except Exception:
        return _Program(call, body, least=0).run


@functools.lru_cache(maxsize=None)
def _prims() -> dict[Function, Function]:
    """Decompositions end in ops that only torch's compilers know. Each has a twin among the usual ones."""
    prims = torch.ops.prims
    every: Passed = (getattr(getattr(prims, name), "default", None) for name in dir(prims) if name != "name")
    table = {op: op.impl_aten for op in every if hasattr(op, "impl_aten")}
    table.update({prims.convert_element_type.default: torch.Tensor.to, prims.view_of.default: torch.ops.aten.alias})
    return {**table, torch.ops.aten.fill.Scalar: torch.full_like}  # The tracer records that one wrongly.


class _Program:
    def __init__(self, call: NodeCall, body: Function, least: int) -> None:
        from torch._dispatch.python import enable_python_dispatcher
        from torch._subclasses.fake_tensor import FakeTensorMode
        from torch.fx.experimental.proxy_tensor import make_fx
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        def run(*inputs: Passed) -> list[Tensor]:
            pairs = list(zip(call.schema.arguments, call.given(list(inputs))))
            keywords = {each.name: value for each, value in pairs if each.kwarg_only and value is not None}
            return trees.tensors(body(*(value for each, value in pairs if not each.kwarg_only), **keywords))

        self._shapes = ShapeEnv()
        self._symbols: dict[Passed, tuple[int, int | None]] = {}  # the place of each one's input, and its axis there
        self._tests: list[Passed] = []
        with FakeTensorMode(shape_env=self._shapes, allow_non_fake_inputs=True):
            fakes = [self._fake(place, each, least) for place, each in enumerate(call.inputs())]
        with enable_python_dispatcher():
            self._module: Module = make_fx(run, _prims(), tracing_mode="symbolic")(*fakes)
            if any(map(_writes, (node.target for node in self._module.graph.nodes))):
                self._module = make_fx(torch.func.functionalize(self._module), _prims(), tracing_mode="symbolic")(
                    *fakes
                )
        self._module.graph.eliminate_dead_code()
        self._tests += [guard.expr for guard in self._shapes.guards]
        examples = self._sizes([each.example for each in call.inputs()])
        if not all(test.xreplace({symbol: int(size) for symbol, size in examples.items()}) for test in self._tests):
            raise NotCovered("these sizes")

    def _fake(self, place: int, given: Input, least: int) -> Passed:
        if given.is_number:
            if given.example.is_floating_point():
                raise NotCovered("a float that is computed")
            return self._symbol(
                max(int(given.example), least) if given.example > 0 else int(given.example), place, None
            )
        sizes = enumerate(zip(given.example.shape, given.fixed))
        shape = [size if is_fixed else self._symbol(max(size, least), place, axis) for axis, (size, is_fixed) in sizes]
        return torch.empty(shape, dtype=given.example.dtype, device="cpu")

    def _symbol(self, size: int, place: int, axis: int | None) -> Passed:
        import sympy
        from torch._dynamo.source import ConstantSource
        from torch.fx.experimental.symbolic_shapes import DimDynamic

        source = ConstantSource(f"size{len(self._symbols)}")
        if size < 2:
            symbol = sympy.Symbol(f"constant{len(self._symbols)}", integer=True)
            self._tests.append(sympy.Eq(symbol, size))
        else:
            symbol = self._shapes.create_symbol(size, source, DimDynamic.DYNAMIC)
        self._symbols[symbol] = place, axis
        return size if size < 2 else self._shapes.create_symintnode(symbol, hint=size, source=source)

    def _sizes(self, tensors: Sequence[Tensor]) -> dict[Passed, Tensor]:
        return {
            each: tensors[at] if axis is None else tensors[at].size(axis) for each, (at, axis) in self._symbols.items()
        }

    def run(self, tensors: list[Tensor]) -> list[Tensor]:
        sizes = self._sizes(tensors)
        if self._tests:  # On such sizes, torch's code would have gone another way.
            failures = sum((~_evaluated(test, sizes)).long() for test in self._tests)
            tensors = [tools.checked(each, failures) if each.dim() else each for each in tensors]
        given = iter(tensors)
        values: dict[Passed, Passed] = {}

        def value_of(node: Passed) -> Passed:
            held = node.meta.get("val")
            return _evaluated(held.node.expr, sizes) if isinstance(held, _SYMBOLS) else values[node]

        for node in self._module.graph.nodes:
            if node.op == "placeholder":
                values[node] = next(given)
            elif node.op == "get_attr":
                values[node] = getattr(self._module, node.target)
            elif not isinstance(node.meta.get("val"), (*_SYMBOLS, int, float)):
                args, kwargs = (
                    _plain(node.args, value_of),
                    dict(zip(node.kwargs, _plain(list(node.kwargs.values()), value_of))),
                )
                if node.op == "output":
                    return list(args[0])
                values[node] = _recorded(node.target, args, kwargs)
        raise NotCovered("a program without a result")


def _plain(arguments: Sequence[Passed], value_of: Function) -> list[Passed]:
    """With values for the nodes, and in lists that can be changed."""
    nested = (_plain(each, value_of) if isinstance(each, (tuple, list)) else each for each in arguments)
    return [value_of(each) if isinstance(each, torch.fx.Node) else each for each in nested]


def _writes(op: Passed) -> bool:
    return bool(hasattr(op, "_schema") and op._schema.is_mutable)


def _evaluated(expression: Passed, sizes: dict[Passed, Tensor]) -> Tensor:
    if expression.is_Symbol:
        if expression not in sizes:
            raise NotCovered("a size that follows the data")
        return sizes[expression]
    if not expression.args:
        number = (
            int(expression)
            if expression.is_Integer
            else float(expression)
            if expression.is_Number
            else bool(expression)
        )
        return torch.tensor(number, dtype=torch.float64 if type(number) is float else None, device="cpu")
    function = _OPERATORS.get(type(expression).__name__)
    if function is None:
        raise NotCovered(f"the size {expression}")
    operands = [_evaluated(each, sizes) for each in expression.args]
    return functools.reduce(function, operands) if operands[1:] else function(*operands)


def _recorded(op: Passed, args: Sequence[Passed], kwargs: dict[str, Passed]) -> Passed:
    """Called by `torch.ops`, an op takes a traced size for a constant. So its node gets the size afterwards."""
    if op is operator.getitem:
        return op(*args)
    if op.namespace != "aten" or _writes(op) or op.__name__.startswith(("as_strided", "_local_scalar")):
        raise NotCovered(f"this call, for which torch needs {op}")
    if "dropout" in op.__name__ or torch.Tag.nondeterministic_seeded in op.tags:  # The exporter may leave it out.
        raise NotCovered("a call that draws random numbers")
    parameters = op._schema.arguments
    named = {**dict(zip((each.name for each in parameters), args)), **kwargs}
    sizes = [each for each in parameters if "Tensor" not in str(each.type) and trees.tensors(named.get(each.name))]
    with tracing.paused():
        plain = {each.name: trees.replace(named[each.name], _item) for each in sizes}
    args = [plain.get(each.name, value) for each, value in zip(parameters, args)]
    result = op(*args, **{name: plain.get(name, value) for name, value in kwargs.items()})
    graph = torch._C._get_tracing_state().graph()
    for parameter in sizes:
        node = next(each for each in reversed(list(graph.nodes())) if each.kind() == op._schema.name)
        place = [each.name for each in parameters].index(parameter.name)
        node.replaceInput(place, _number(graph, node, named[parameter.name]))
    return result


def _item(value: Passed) -> Passed:
    return value.item() if isinstance(value, torch.Tensor) else value


def _number(graph: Passed, before: Passed, value: Passed) -> Passed:
    if isinstance(value, (tuple, list)):
        items = [_number(graph, before, each) for each in value]
        return graphs.insert(graph, before, "prim::ListConstruct", items, torch._C.ListType.ofInts())
    if not isinstance(value, torch.Tensor):
        return value
    if tracing.value_of(value) is None:
        with tracing.paused():
            return graphs.constant(graph, before, value.item())
    kind, result = ("Float", torch._C.FloatType) if value.is_floating_point() else ("Int", torch._C.IntType)
    return graphs.insert(graph, before, f"aten::{kind}", [tracing.value_of(value)], result.get())
