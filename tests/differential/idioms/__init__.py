"""The source text that programs are made of.

An idiom is a line or two of `forward(self, x, lengths)`, with "; " between statements. `{seq}` reads a variable of
that kind, `{Seq}` makes a new one, and `{seq2}` or `{Seq2}` is a second one. An idiom may use `x`, `lengths`,
`flag` (an argument that is True by default), `torch`, `nn`, the IMPORTS and the LAYERS.
It must not read memory that it has not filled, nor draw random numbers.

An idiom that eager refuses on an old release is left out there. Give it a first release, as in ("2.0", text), only if
torch 1.11 refuses it, or if old torch crashes on it or is not deterministic.
"""

from tests.differential.idioms import (
    basics,
    bools,
    compiled,
    decisions,
    exports,
    layers,
    legacy,
    numbers,
    packed,
    python_numbers,
)
from tests.support import torch_in

# A program has those that it names, so that only some have numpy or math among their globals.
IMPORTS = {
    "collections": "import collections",
    "checkpoint": "from torch.utils.checkpoint import checkpoint",
    "copy": "import copy",
    "positions": "from tests.differential.parts import positions",
    "json": "import json",
    "math": "import math",
    "ceil": "from math import ceil",
    "sqrt": "from math import sqrt",
    "np": "import numpy as np",
    "floor": "from numpy import floor",
    "F": "import torch.nn.functional as F",
    "Variable": "from torch.autograd import Variable",
    "rnn": "from torch.nn.utils import rnn",
    "pack": "from torch.nn.utils.rnn import pack_padded_sequence as pack",
    "pad": "from torch.nn.utils.rnn import pad_packed_sequence as pad",
    "Doubled": "from tests.differential.parts import Doubled",
    "Normed": "from tests.differential.parts import Normed",
    "parts": "from tests.differential import parts",
}

# Each kind, and how a program returns a variable of that kind that nothing has read.
KINDS = {
    "seq": "{}",  # float32, of shape (at least the longest length, batch, 3), like `x`
    "mask": "{}",  # a comparison of a seq
    "lengths": "{}",  # an integer tensor that equals `lengths`
    "held": "pad(pack(x, {}))[0]",  # the lengths in any form that `pack` takes
    "packed": "pad({})[0]",
    "rows": "x[{}]",  # an index tensor for the first axis of a seq
    "number": "x * {}",  # a Python int. At least 1, as some runtimes crash on an integer division by zero
    "real": "x * {}",  # a Python float above 0
    "scalar": "{}",  # a 0-dim tensor, in eager mode too
    "out": "{}",  # any tensor, which only the program's caller reads
    "tmp": None,  # anything, private to its idiom
}

LAYERS = {
    "self.rnn": "nn.RNN(3, 3)",
    "self.gru": "nn.GRU(3, 3)",
    "self.lstm": "nn.LSTM(3, 3)",
    "self.both_ways": "nn.LSTM(3, 2, num_layers=2, bidirectional=True)",
    "self.linear": "nn.Linear(3, 3)",
    "self.attend": "nn.MultiheadAttention(3, 1)",
    "self.encode": "nn.TransformerEncoderLayer(4, 2, 4, 0.0, batch_first=True)",
    "self.normed": "Normed()",
    "self.gain": "nn.Parameter(torch.tensor([0.5, 2.0, -1.0]))",
    "self.scale": "torch.tensor(2.0)",
    "self.table": "torch.arange(99.0)",
    "self.unlisted": "[nn.Softmax(dim=2)]",
    "self.modules": "[torch.tanh]",  # hides the method of that name
    "self.positions": "parts.cached_positions()",
    # For the idioms in calls.py.
    "self.compiled": "torch.compile(nn.Linear(3, 3), backend='eager')",
    "self.parallel": "nn.DataParallel(nn.Linear(3, 3))",
    "self.watched": "parts.with_backward_hook()",
    "self.scripted": "parts.scripted()",
    "self.sometimes": "parts.sometimes()",
    # For the idioms in state.py.
    "self.cache": "parts.Cache()",
    "self.recent": "collections.deque(maxlen=9)",
    "self.past": "[[], []]",
    "self.rescaled": "False",
    "self.counted": "parts.Counted()",
    "self.hooked": "parts.hooked()",
    "self.generator": "parts.seeded()",
}


def for_this_torch(table):
    pinned = [("1.0", entry) if isinstance(entry, str) else entry for entry in table]
    return [text for since, text in pinned if torch_in(since)]


SUBJECTS = [basics, bools, packed, legacy, numbers, python_numbers, layers, exports, decisions, compiled]
IDIOMS = [idiom for subject in SUBJECTS for idiom in for_this_torch(subject.IDIOMS)]
