"""Exporting a model, and an exported packed RNN beside eager's."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import torchshims
from benchmarks.capture import shims_against_stock, transformer
from benchmarks.timing import ratio, repeated
from torchshims.capture import probing
from torchshims.shims.table import SHIMS


class Encoder(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def forward(self, x, lengths):
        return pad_packed_sequence(self.cell(pack_padded_sequence(x, lengths))[0])[0]


def export_against_stock(model, x, rounds):
    return shims_against_stock(lambda: repeated(1, torch.export.export, model, (x,)), rounds)


def against_eager(model):
    """Batch 32, 100 steps, hidden size 256, lengths from half to full."""
    inputs = torch.randn(100, 32, 256), torch.linspace(100, 50, 32).long()
    program = torch.export.export(model, inputs).module()
    with torch.no_grad():
        probing.expect_same(program(*inputs), model(*inputs))
        return ratio(lambda: repeated(1, program, *inputs), lambda: repeated(1, model, *inputs), 50)


def measure():
    if SHIMS["export-packed"].covers(torch.__version__):
        yield "torch.export, an LSTM of 200 steps", export_against_stock(nn.LSTM(8, 8), torch.randn(200, 2, 8), 4)
        yield "torch.export, 4 Transformer layers", export_against_stock(transformer(4), torch.randn(10, 2, 32), 20)
        torchshims.install()
        for kind, both in (nn.LSTM, False), (nn.LSTM, True), (nn.GRU, False):
            label = f"exported {'bidirectional ' * both}{kind.__name__}, against eager"
            yield label, against_eager(Encoder(kind(256, 256, bidirectional=both)).eval())
