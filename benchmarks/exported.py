"""An exported packed RNN beside eager's: batch 32, 100 steps, hidden size 256, lengths from half to full."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import torchshims
from benchmarks.timing import ratio, repeated
from torchshims.shims import SHIMS, probing


class Encoder(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def forward(self, x, lengths):
        return pad_packed_sequence(self.cell(pack_padded_sequence(x, lengths))[0])[0]


def against_eager(model):
    inputs = torch.randn(100, 32, 256), torch.linspace(100, 50, 32).long()
    program = torch.export.export(model, inputs).module()
    with torch.no_grad():
        probing.expect_same(program(*inputs), model(*inputs))
        return ratio(lambda: repeated(1, program, *inputs), lambda: repeated(1, model, *inputs), 50)


def measure():
    if SHIMS["export-packed"].covers(torch.__version__):
        torchshims.install()
        for kind, both in (nn.LSTM, False), (nn.LSTM, True), (nn.GRU, False):
            label = f"exported {'bidirectional ' * both}{kind.__name__}, against eager"
            yield label, against_eager(Encoder(kind(256, 256, bidirectional=both)).eval())
