"""Converts one node, by the first way that works."""

from __future__ import annotations

import contextlib
import functools
import importlib
import warnings
from typing import Callable, Iterator, Sequence

from torchshims.capture import tracing
from torchshims.core import describe
from torchshims.core.aliases import Function, Graph, Node, Owner, Passed, Value
from torchshims.core.calls import Call, Refusal
from torchshims.core.shim import torch_is_before
from torchshims.shims.onnx import _rules
from torchshims.shims.onnx._rules import table
from torchshims.shims.onnx._rules.table import NotCovered, Rule
from torchshims.shims.onnx.onnx_ops import calls, decomposing, inferred, ops, pairs, recording, terms

Way = Callable[[], Passed]

_MOST_DEPTH = 3  # of one rule inside itself
_READ_A_SHAPE = ("size", "dim", "numel", "len")


class Conversion:
    def __init__(self, exporter: Owner, call: Call) -> None:
        self._exporter, self._call = exporter, call
        self._graph: Graph = call.args[0]
        self._node: Node = call.args[2]
        self._inputs: list[Value] = list(call.args[3])
        self._namespace, _, name = self._node.kind().partition("::")
        self._name = name if name.endswith("__") else name.rstrip("_")  # The graph has no writes left.
        self._pairs = tracing.run().state(pairs.Pairs)
        self._failure = ""  # Not the error: on old releases its traceback would keep torch from taking the graph back.

    def result(self) -> Passed:
        if self._node.kind() == "prim::If":
            return self._for_return(self._of_branch())
        values = (*self._node.outputs(), *filter(None, self._inputs))
        if self._pairs.are_among(self._inputs) or any(map(pairs.is_complex, values)):
            return self._for_return(self._of_complex())
        if self._namespace != "aten":
            return self._call.unchanged()
        own = [way for way in self._own_ways(only_if_wrong=True) if not self._is_users()]
        if own:
            return self._with_stock_sizes(self._first(own[:1], "torch's own rule would be wrong here."))
        try:
            if self._call.unchanged() is not None:  # Old releases only warn.
                return self._call.unchanged()
        except Exception as error:
            self._failure = describe(error)
        return self._first([*self._own_ways(only_if_wrong=False), self._decomposed], self._failure)

    def _of_branch(self) -> Passed:
        pairs.make_real(self._node)
        results = self._call.unchanged()
        if not self._pairs or not results:
            return results
        return [self._pairs.from_branch(self._op(), each) for each in _listed(results)]

    def _with_stock_sizes(self, results: Passed) -> Passed:
        """Nothing uses the nodes that torch's rule adds here, so the exporter drops them."""
        if torch_is_before("2.1") and not table.nesting():
            with contextlib.suppress(Exception), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                for found in zip(_listed(results), _listed(self._stock(self._inputs)), self._node.outputs()):
                    inferred.take_sizes(*found)
        return results

    def _op(self) -> terms.Op:
        return terms.Op(self._name, self._graph, self._node, self._inputs, lambda *others: self._stock(others))

    def _stock(self, inputs: Sequence[Value]) -> Passed:
        return self._call.stock(*self._call.args[:3], inputs, *self._call.args[4:])

    def _convert(self, node: Node, inputs: Sequence[Value]) -> Passed:
        """Through every shim's hook, this one too."""
        return self._exporter._run_symbolic_function(*self._call.args[:2], node, inputs, *self._call.args[4:])

    def _as_call(self) -> calls.NodeCall:
        return calls.of(self._op(), self._inputs, self._pairs.dtypes())

    def _own_ways(self, only_if_wrong: bool) -> Iterator[Way]:
        rule, in_onnx = _rules.table.REAL.get(self._name), ops.TABLE.get(self._name)
        if rule and (not only_if_wrong or self._is_wrong(rule)):
            yield functools.partial(self._by_rule, rule)
        try:
            if in_onnx and (not only_if_wrong or in_onnx.is_wrong(self._op(), *self._op().arguments())):
                yield lambda: terms.values_of(in_onnx.convert(self._op(), *self._op().arguments()))
        except NotCovered:
            return

    def _is_wrong(self, rule: Rule) -> bool:
        if not rule.old or table.depth(rule):
            return False
        try:
            call = self._as_call()
        except NotCovered:  # Scripted code may lack the types.
            return False
        return bool(rule.old(*call.given([each.example for each in call.inputs()])))

    def _is_users(self) -> bool:
        """Whether the exporter's rule for this op is one that the user has registered."""
        home = self._exporter
        if torch_is_before("1.13"):
            registry = importlib.import_module("torch.onnx.symbolic_registry")
            is_known = registry.is_registered_op(self._name, "", tracing.opset())
            found = registry.get_registered_op(self._name, "", tracing.opset()) if is_known else None
        else:
            group = home.registration.registry.get_function_group(f"aten::{self._name}")
            found = group and group.get(tracing.opset())
        return found is not None and not str(getattr(found, "__module__", None) or "torch.").startswith(
            ("torch.", "functools")
        )

    def _first(self, ways: Sequence[Way], failure: str) -> Passed:
        reasons = []
        for way in ways:
            try:
                found = way()
            except NotCovered as reason:
                reasons.append(f"torchshims' rule for {self._name} does not cover {reason}.")
            except Exception as error:
                reasons.append(f"torchshims cannot write {self._name} in other ops: {describe(error)}")
            else:
                if found is not None:
                    return found
        if not reasons and not failure.startswith("ONNX has"):
            return self._call.unchanged()
        raise Refusal("\n".join([failure or f"ONNX export of operator {self._name} is not supported.", *reasons[:1]]))

    def _by_rule(self, rule: Rule) -> Passed:
        if table.depth(rule) >= _MOST_DEPTH:
            raise NotCovered("these arguments")
        call = self._as_call()
        with table.applying(rule):
            return self._recorded(lambda tensors: rule.function(*call.given(tensors)), rule.takes_any_rank)

    def _decomposed(self) -> Passed:
        """A decomposition may well end in the op itself."""
        marker = Rule(self._name, decomposing.function_for, None, None)
        try:
            call = self._as_call()
        except NotCovered:
            return None
        function = None if table.depth(marker) > 1 else decomposing.function_for(call)
        with table.applying(marker):
            return function and self._recorded(function)

    def _recorded(self, function: Function, takes_any_rank: bool = False) -> Passed:
        olds, op, inputs = list(self._node.outputs()), self._op(), self._as_call().inputs()
        is_trusted = takes_any_rank or table.nesting() > 1
        values = [each.value if is_trusted or not each.may_vary else self._with_rank(op, each) for each in inputs]
        found = recording.converted(recording.traced(function, inputs), values, self._graph, self._convert)
        if olds[0].type().kind() == "ListType":
            return (
                self._graph.insertNode(self._graph.create("prim::ListConstruct", found))
                .output()
                .setType(olds[0].type())
            )
        if len(found) != len(olds):
            raise NotCovered("a call with a result that is None")
        return [self._finished(op, old, new) for old, new in zip(olds, found)]

    def _with_rank(self, op: terms.Op, given: calls.Input) -> Value:
        if given.value.unique() not in self._pairs:
            return inferred.with_rank(op, given.value, given.example.dim())
        parts = self._pairs.terms(op, given.value)
        return self._pairs.joined(
            *(
                terms.Term(op, inferred.with_rank(op, each.value, given.example.dim()), dtype=each.dtype)
                for each in parts
            )
        )

    def _finished(self, op: terms.Op, old: Value, new: Value) -> Value:
        """With eager's dtype, and from a node of its own, since the exporter will give it the old value's name."""
        term = terms.Term(op, new)
        if new.unique() in self._pairs:
            parts = (terms.Term(op, each.value) for each in self._pairs.terms(op, new))
            return self._pairs.joined(*(each.to(calls.dtype_of(old)) for each in parts))
        wanted = calls.dtype_of(old) or term.dtype
        return (op.Identity(term) if wanted == term.dtype else term.to(wanted)).value

    def _for_return(self, results: Passed) -> Passed:
        """The result of a graph or of a block would be the real part alone."""
        if not self._pairs or not results or table.nesting():
            return results
        found = _listed(results)
        for place, old in enumerate(self._node.outputs()):
            if found[place] is None or not self._pairs.are_among([found[place]]):
                continue
            ends = [use.user.owningBlock().owningNode() for use in old.uses() if use.user.kind() == "prim::Return"]
            kinds = {end and end.kind() for end in ends} - {"onnx::Placeholder"}  # That one is a write.
            if kinds - {"prim::If"} or (kinds and found[place].unique() not in self._pairs):
                raise Refusal("an ONNX file, and a loop in it, cannot return a complex tensor: use view_as_real")
            if kinds:
                found[place] = self._pairs.with_both_parts(self._op(), found[place])
        return found

    def _of_complex(self) -> Passed:
        name, op = self._name, self._op()
        if self._node.kind() == "prim::Constant":
            tensor = self._node.t("value")
            pairs.make_real(self._node)
            return self._pairs.constant(op, tensor)
        if self._namespace == "aten" and self._is_users() and not self._pairs.are_among(self._inputs):
            return self._call.unchanged()
        inputs = self._inputs = self._pairs.with_weights(op, self._inputs)
        if any(map(pairs.is_complex, filter(None, inputs))):  # The user's own rule has made that one.
            return self._call.unchanged()
        if self._node.kind() == "prim::ListConstruct":
            return (
                self._graph.insertNode(self._graph.create(self._node.kind(), inputs))
                .output()
                .setType(self._node.output().type())
            )
        if name in _READ_A_SHAPE or self._node.kind() in ("onnx::Placeholder", "prim::ListUnpack", "prim::device"):
            pairs.make_real(self._node)
            return self._stock(inputs)
        if self._namespace != "aten" and name != "ConstantChunk":
            raise Refusal(f"ONNX has no complex numbers, and torchshims cannot take them through {self._node.kind()}")
        rule, op = table.COMPLEX.get(name), self._op()
        pairs.make_real(self._node)
        ways: list[Way] = [functools.partial(self._pairs.natively, op, inputs)]
        if name in _rules.complex_numbers.LINEAR or name == "ConstantChunk":
            ways.append(lambda: self._pairs.each_part(op, inputs, functools.partial(self._convert, self._node)))
        ways += [functools.partial(self._by_rule, rule)] if rule else [self._decomposed]
        return self._first(ways, f"ONNX has no complex numbers, and there is no rule for {name} of them.")


def _listed(results: Passed) -> list[Value]:
    return list(results) if isinstance(results, (tuple, list)) else [results]
