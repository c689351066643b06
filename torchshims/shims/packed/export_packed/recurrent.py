"""An RNN, GRU or LSTM on packed input, as torch's dense op on padded data.

It runs one layer and one direction at a time. Padding then always comes after a row's real steps
and cannot reach them: for the backward direction, each row is reversed within its length.
"""

from __future__ import annotations

import torch
from torch.nn.utils.rnn import PackedSequence

from torchshims.capture import exporting
from torchshims.core.aliases import Module, Passed, Tensor
from torchshims.core.calls import Call, Refusal
from torchshims.shims.packed._dense import unpack
from torchshims.shims.packed.export_packed import packing


def run(call: Call, cell: Module, input: Passed, hx: object = None) -> object:
    if not isinstance(input, PackedSequence):
        return call.unchanged()
    if cell.proj_size and torch.onnx.is_in_onnx_export() and not exporting.EXPORTER.has("export-rnn"):
        raise Refusal("ONNX has no LSTM with proj_size")
    layout = packing.layout_of(input)
    is_from_data = isinstance(layout.steps, torch.SymInt) and not layout.steps.node.has_hint()
    if is_from_data and not exporting.EXPORTER.has("export-rnn"):
        raise Refusal(
            "torch.export cannot run an RNN whose number of steps depends on data: pack the uncut padded tensor"
        )
    with call.checking():
        cell.check_input(input.data, input.batch_sizes)
    x, lengths = unpack(input.data, layout.lengths, layout.steps, 0), layout.lengths.to(input.data.device)
    columns = torch.arange(x.size(1), device=x.device)
    times = torch.arange(x.size(0), device=x.device).unsqueeze(1)
    is_padding = times >= lengths
    backwards = torch.where(is_padding, times, lengths - 1 - times)

    directions = 2 if cell.bidirectional else 1
    with call.checking():
        initial = _initial_state(cell, x, hx, input.sorted_indices, cell.num_layers * directions)
    weights = [getattr(cell, name) for name in cell._flat_weights_names]
    each = len(weights) // (cell.num_layers * directions)
    final = []
    for layer in range(cell.num_layers):
        if layer and cell.training and cell.dropout:
            x = torch.nn.functional.dropout(x, cell.dropout)
        outputs = []
        for direction in range(directions):
            index = layer * directions + direction
            state = [part[index : index + 1] for part in initial]
            steps = x[backwards, columns] if direction else x
            output, *c_n = _dense(cell, steps, state, weights[index * each : (index + 1) * each], is_padding)
            final.append([output[lengths - 1, columns].unsqueeze(0), *c_n])
            outputs.append(output[backwards, columns] if direction else output)
        x = torch.cat(outputs, 2)

    state = [torch.cat(parts) for parts in zip(*final)]
    hidden = cell.permute_hidden(tuple(state) if cell.mode == "LSTM" else state[0], input.unsorted_indices)
    return input._replace(data=x[layout.times, layout.columns]), hidden


def _initial_state(cell: Module, x: torch.Tensor, hx: Passed, order: Tensor, count: int) -> list[torch.Tensor]:
    widths = [cell.proj_size or cell.hidden_size, cell.hidden_size] if cell.mode == "LSTM" else [cell.hidden_size]
    if hx is None:
        return [x.new_zeros(count, x.size(1), width) for width in widths]
    hx = cell.permute_hidden(hx, order)
    parts = list(hx) if cell.mode == "LSTM" else [hx]
    for part, width in zip(parts, widths):
        cell.check_hidden_size(part, (count, x.size(1), width))
    return parts


def _dense(
    cell: Module, x: torch.Tensor, state: list[Tensor], weights: list[Tensor], is_padding: torch.Tensor
) -> list[Tensor]:
    """One layer in one direction. Returns its output and, for an LSTM, its last cell state."""
    options = (cell.bias, 1, 0.0, cell.training, False, False)  # layers, dropout, ..., bidirectional, batch_first
    if cell.mode != "LSTM":
        return [getattr(torch, cell.mode.lower())(x, state[0], weights, *options)[0]]
    # The op gives the cell state only after the last step. So one more input feature, 1 on padding,
    # shuts the input gate and opens the forget gate there, and the state is carried to the end.
    huge = min(1e9, torch.finfo(weights[0].dtype).max / 4)
    gates = torch.cat([weights[0].new_full((cell.hidden_size, 1), push) for push in (-huge, huge, 0, 0)])
    x = torch.cat([x, is_padding.unsqueeze(2).to(x.dtype)], 2)
    output, _, c_n = torch.lstm(x, state, [torch.cat([weights[0], gates], 1), *weights[1:]], *options)
    return [output, c_n.reshape_as(state[1])]  # torch 2.8's decomposition gives it one axis too many
