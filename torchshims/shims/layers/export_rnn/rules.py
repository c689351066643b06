"""ONNX for `nn.RNN`, which the exporter unrolls, and for an LSTM with `proj_size`, which ONNX lacks."""

from __future__ import annotations

import functools
from typing import Sequence

import torch
from onnxscript import ir
from onnxscript import opset18 as op

from torchshims.core.aliases import Function, Module, Passed, Value
from torchshims.core.calls import Call, Wrapper

_aten = torch.ops.aten
_ACTIVATIONS = {_aten.rnn_tanh.input: "Tanh", _aten.rnn_relu.input: "Relu"}


def needed_by(module: Module) -> dict[Function, Wrapper]:
    """An RNN of fixed length is right when it is unrolled, and onnxruntime's op has no float64."""
    rules: dict[Function, Wrapper] = {}
    graphs = (each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule))
    for node in (node for graph in graphs for node in graph.nodes):
        if node.target in _ACTIVATIONS:
            x, time = node.args[0].meta["val"], int(node.args[-1])
            if type(x.size(time)) is not int and x.dtype in (torch.float32, torch.float16):
                rules[node.target] = functools.partial(_rnn, _ACTIVATIONS[node.target])
        elif node.target is _aten.lstm.input and len({each.meta["val"].size(2) for each in node.args[1]}) > 1:
            rules[node.target] = _lstm
    return rules


def _rnn(activation: str, call: Call, x: Value, hx: Value, *options: Passed) -> object:
    def layer(x: Value, state: list[Value], weights: Sequence[Value], direction: str) -> Sequence[Value]:
        parts = [weights[0], weights[1], op.Concat(*weights[2:], axis=0) if weights[2:] else None]
        w, r, bias = (part and op.Unsqueeze(part, [0]) for part in parts)
        settings = dict(activations=[activation], direction=direction, hidden_size=hx.shape[2])
        output, last = op.RNN(x, w, r, bias, initial_h=state[0], **settings)
        return op.Squeeze(output, [1]), last

    return _stacked(layer, x, [hx], *options)


def _lstm(call: Call, x: Value, hx: Sequence[Value], *options: Passed) -> object:
    return call.unchanged() if hx[0].shape[2] == hx[1].shape[2] else _stacked(_projected, x, hx, *options)


def _projected(x: Value, state: list[Value], weights: Sequence[Value], direction: str) -> Sequence[Value]:
    """A plain LSTM, with the projection folded into its recurrent weights and applied to its output.

    The initial state is already projected, so it comes in as more input features of the first step.
    """
    w, r, *biases, projection = weights
    size = projection.shape[1]
    steps = op.Gather(op.Shape(x), 0)
    is_first = op.Equal(op.Range(0, steps, 1), op.Sub(steps, 1) if direction == "reverse" else op.Constant(value_int=0))
    x = op.Concat(x, op.Where(op.Unsqueeze(is_first, [1, 2]), state[0], op.CastLike(0.0, x)), axis=2)
    order = op.Constant(value=ir.tensor([gate * size + row for gate in (0, 3, 1, 2) for row in range(size)]))
    w, r, *biases = (op.Gather(each, order) for each in (op.Concat(w, r, axis=1), op.MatMul(r, projection), *biases))
    bias = op.Unsqueeze(op.Concat(*biases, axis=0), [0]) if biases else None
    w, r = op.Unsqueeze(w, [0]), op.Unsqueeze(r, [0])
    output, last, cell = op.LSTM(x, w, r, bias, initial_c=state[1], direction=direction, hidden_size=size)
    projection = op.Transpose(projection, perm=[1, 0])
    return op.MatMul(op.Squeeze(output, [1]), projection), op.MatMul(last, projection), cell


def _stacked(layer: Function, x: Value, hx: Sequence[Value], weights: Sequence[Value], *options: Passed) -> Passed:
    """`layer` is one layer in one direction, with time first."""
    _, layers, dropout, is_training, is_bidirectional, is_batch_first = options
    directions = ["forward", "reverse"][: 1 + is_bidirectional]
    each, finals = len(weights) // (layers * len(directions)), []
    x = op.Transpose(x, perm=[1, 0, 2]) if is_batch_first else x
    for depth in range(layers):
        if depth and dropout and is_training:
            x = op.Dropout(x, dropout, True)[0]
        outputs = []
        for index, direction in enumerate(directions, depth * len(directions)):
            state = [op.Slice(part, [index], [index + 1], [0]) for part in hx]
            output, *final = layer(x, state, weights[index * each : (index + 1) * each], direction)
            outputs.append(output)
            finals.append(final)
        x = op.Concat(*outputs, axis=2)
    x = op.Transpose(x, perm=[1, 0, 2]) if is_batch_first else x
    return (x, *(op.Concat(*parts, axis=0) for parts in zip(*finals)))
