"""A complex value in the TorchScript-based exporter's graph, as two real ones.

The exporter has one new value for each old one. That is an Identity of the real part, so it has the right shape, and a
table has both parts by its number.
"""

from __future__ import annotations

from typing import Callable, Dict, Sequence, Tuple

import torch

from torchshims.capture import tracing
from torchshims.core.aliases import DType, Node, Passed, Tensor, Value
from torchshims.core.calls import Refusal
from torchshims.shims.onnx._rules.complex_numbers import real_dtype
from torchshims.shims.onnx._rules.table import NotCovered
from torchshims.shims.onnx.onnx_ops import calls, recording, terms
from torchshims.shims.onnx.onnx_ops.terms import Op, Term

FIRST_WITH_DFT = 17


class Pairs(Dict[int, Tuple[Value, Value, DType]]):
    """By the number of the value that stands for each. A Term would hold the graph, which torch 1.11 wants back."""

    def dtypes(self) -> dict[int, DType]:
        return {key: torch.complex128 if pair[2] == torch.float64 else torch.complex64 for key, pair in self.items()}

    def terms(self, op: Op, value: Value) -> list[Term]:
        *parts, dtype = self[value.unique()]
        return [Term(op, each, dtype=dtype) for each in parts]

    def are_among(self, inputs: Sequence[Value]) -> bool:
        return bool(self) and any(each.unique() in self for value in inputs if value for each in _items(value))

    def joined(self, real: Term, imaginary: Term) -> Value:
        value = real.op.Identity(real).value
        if value.type().dim() is None or value.type().scalarType() is None:
            value.setType(real.value.type())
        self[value.unique()] = real.value, imaginary.value, real.dtype
        return value

    def constant(self, op: Op, tensor: Tensor) -> Value:
        tensor = tensor.detach().cpu().resolve_conj()
        parts = (each.contiguous().clone() for each in (tensor.real, tensor.imag))
        return self.joined(*(op.add("Constant", [], each.dtype, value=each) for each in parts))

    def with_weights(self, op: Op, inputs: Sequence[Value]) -> list[Value]:
        """A complex weight becomes a constant, and the exporter then drops the input that it has for it."""
        return [self._weight(op, each) if each and each.node().kind() == "prim::Param" else each for each in inputs]

    def _weight(self, op: Op, value: Value) -> Value:
        if not is_complex(value):
            return value
        examples, count = (
            tracing.recording().inputs,
            len(torch.jit._flatten(tracing.run().state(tracing.Export).args)[0]),
        )
        if not count <= value.offset() < len(examples):
            raise Refusal("an ONNX file cannot take a complex input: pass `torch.view_as_real` of it")
        return self.constant(op, examples[value.offset()])

    def part(self, op: Op, value: Value, index: int) -> Value:
        if value.unique() in self:
            return self[value.unique()][index]
        if not self.are_among([value]):
            return value
        items = [self.part_or_zeros(op, each, index) for each in _items(value)]
        return op.graph.insertNode(op.graph.create("prim::ListConstruct", items)).output().setType(value.type())

    def part_or_zeros(self, op: Op, value: Value, index: int) -> Value:
        if value.unique() in self or not index:
            return self.part(op, value, index)
        term = Term(op, value)
        return op.Expand(op.term(0, term.dtype), term.shape()).value

    def each_part(self, op: Op, inputs: Sequence[Value], convert: Callable[[list[Value]], Passed]) -> list[Value]:
        """For an op that is linear in its first argument, or in that and in the values that it writes."""
        written = {"index_put": 2, "copy": 1, "slice_scatter": 1, "select_scatter": 1}.get(op.name)
        fill = {"pad": 3, "constant_pad_nd": 2}.get(op.name)
        if (
            fill
            and not inputs[fill].node().mustBeNone()
            and (self.are_among([inputs[fill]]) or Term(op, inputs[fill]).known())
        ):
            raise NotCovered("a complex pad with another value than 0")
        if not self.are_among(inputs[:1]):
            return convert([each and self.part(op, each, 0) for each in inputs])  # type: ignore[no-any-return]
        found = []
        for index in 0, 1:
            parts = [self.part_or_zeros if place == written else self.part for place in range(len(inputs))]
            results = convert([each and part(op, each, index) for part, each in zip(parts, inputs)])
            found.append(results if isinstance(results, (tuple, list)) else [results])
        olds = list(op.node.outputs())
        if any(each.type().kind() != "TensorType" for each in olds):
            raise NotCovered("a list of complex tensors whose length is computed")
        return [
            self.joined(_typed(op, real, old), _typed(op, imaginary, old)) for old, real, imaginary in zip(olds, *found)
        ]

    def with_both_parts(self, op: Op, value: Value) -> Value:
        """For the result of a side, whose unused nodes the exporter drops. Nothing reads this sum."""
        both = op.Add(*self.terms(op, value)).value.setType(value.type())
        self[both.unique()] = self[value.unique()]
        return both

    def from_branch(self, op: Op, result: Value) -> Value:
        """A side has returned only the real part, so the `If` gets one more result for the other."""
        branch = result.node()
        if branch.kind() != "onnx::If":  # The exporter has left only one side.
            return result
        ends = [block.returnNode() for block in branch.blocks()]
        given = [self._behind_copies(end.inputsAt(result.offset())) for end in ends]
        if not any(given):
            return result
        if not all(given):
            raise Refusal("ONNX has no complex numbers, and one side of a branch gives one where the other does not")
        for block, end, pair in zip(branch.blocks(), ends, filter(None, given)):
            kind = end.inputsAt(result.offset()).type()
            copies = (op.graph.create("onnx::Identity", [each]).insertBefore(end) for each in pair[:2])
            real, imaginary = (each.output().setType(kind) for each in copies)
            end.replaceInput(result.offset(), real)
            block.registerOutput(imaginary)
        parts, dtype = (result, branch.addOutput().setType(result.type())), given[0][2]  # type: ignore[index]
        return self.joined(*(Term(op, each, dtype=dtype) for each in parts))

    def _behind_copies(self, value: Value) -> tuple[Value, Value, DType] | None:
        while value.unique() not in self and value.node().kind() == "onnx::Identity":
            value = value.node().input()
        return self.get(value.unique())

    def natively(self, op: Op, inputs: Sequence[Value]) -> Value | None:
        """The few ops in terms of which the rules are written."""
        if op.name == "complex":
            real, imaginary = op.arguments()
            if not (real.value.isCompleteTensor() and real.value.type().sizes() == imaginary.value.type().sizes()):
                real, imaginary = op.Expand(real, imaginary.shape()), op.Expand(imaginary, real.shape())
            return self.joined(*(_typed(op, each.value, op.node.output()) for each in (real, imaginary)))
        if op.name in ("real", "imag"):
            return op.Identity(self.terms(op, inputs[0])[op.name == "imag"]).value
        if op.name in ("resolve_conj", "resolve_neg"):  # Old releases have no rule, also for a real tensor.
            return self.joined(*self.terms(op, inputs[0]))
        if op.name == "_fft_c2c" and op.opset >= FIRST_WITH_DFT:
            return self._transformed(op, *self.terms(op, inputs[0]))
        return None

    def _transformed(self, op: Op, real: Term, imaginary: Term) -> Value | None:
        rank, options = op.arguments()[0].rank, [each.known() for each in op.arguments()[2:]]
        if terms.constants(op.arguments()[1]) != [rank - 1] or options != [0, 1]:
            return None
        # With three axes, the default one is the same at every opset.
        rows = [op.Flatten(each, axis=rank - 1).unsqueeze(2) for each in (real, imaginary)]
        spectrum = op.DFT(op.Concat(*rows, axis=2))
        parts = (op.Reshape(spectrum.gather(2, op.term(index)), real.shape(), allowzero=1) for index in (0, 1))
        return self.joined(*(_typed(op, each.value, op.node.output()) for each in parts))


def is_complex(value: Value) -> bool:
    return bool(getattr(calls.dtype_of(value), "is_complex", False))


def make_real(node: Node) -> None:
    """The exporter goes by the types of the old values, which now stand for the real parts."""
    for old in filter(is_complex, node.outputs()):
        old.setType(old.type().with_dtype(real_dtype(calls.dtype_of(old))))


def _items(value: Value) -> list[Value]:
    return list(value.node().inputs()) if value.node().kind() == "prim::ListConstruct" else [value]


def _typed(op: Op, value: Value, old: Value) -> Term:
    recording.complete_type(old.type(), value)
    return Term(op, value, dtype=calls.dtype_of(old))
