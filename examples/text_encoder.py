"""Captures a small text encoder, and shows its error against eager without and with shims.

Run: python examples/text_encoder.py    (needs numpy, and for the ONNX row onnx and onnxruntime)
"""

import importlib.util
import inspect
import io
import sys
import warnings

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import torchshims


class TextEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 8)
        self.lstm = nn.LSTM(8, 6, batch_first=True, bidirectional=True)

    def forward(self, ids, lengths):
        lengths = lengths.cpu().numpy()  # as published speech models do
        packed = pack_padded_sequence(self.embedding(ids), lengths, batch_first=True)
        return pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0]


def make():
    """The model and its example. Also for `torchshims verify examples/text_encoder.py:make`."""
    torch.manual_seed(0)
    return TextEncoder().eval(), (torch.randint(50, (3, 7)).long(), torch.tensor([7, 5, 4]))


def to_torchscript(model, example):
    trace = getattr(torch.jit, "trace", None) or torch.jit._trace.trace  # stock torch 2.16 hides it
    return trace(model, example)


def to_onnx(model, example):
    import onnxruntime

    file = io.BytesIO()
    axes = {"ids": {0: "batch", 1: "steps"}, "lengths": {0: "batch"}}
    exporter = {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
    torch.onnx.export(model, example, file, input_names=list(axes), dynamic_axes=axes, opset_version=11, **exporter)
    session = onnxruntime.InferenceSession(file.getvalue(), providers=["CPUExecutionProvider"])

    def run(ids, lengths):
        feed = {"ids": ids.numpy(), "lengths": lengths.numpy()}
        return torch.from_numpy(session.run(None, {i.name: feed[i.name] for i in session.get_inputs()})[0])

    return run


def to_exported_program(model, example):
    batch = {0: torch.export.Dim.AUTO}
    return torch.export.export(model, example, dynamic_shapes=(batch, batch)).module()


def error(capture, model, example, other):
    try:
        return f"{(capture(model, example)(*other) - model(*other)).abs().max().item():.1e}"
    except Exception as failure:
        return f"fails:{type(failure).__name__}"


def main():
    if not importlib.util.find_spec("numpy"):
        sys.exit("This model reads its lengths through numpy: pip install numpy")
    warnings.simplefilter("ignore")
    model, example = make()
    other = torch.randint(50, (3, 7)).long(), torch.tensor([7, 3, 1])
    captures = {"TorchScript": to_torchscript}
    torchshims.install()
    in_range = {shim.name for shim in torchshims.status() if shim.state in ("applied", "waiting")}
    if "onnx-packed" in in_range and importlib.util.find_spec("onnxruntime"):
        captures["ONNX"] = to_onnx
    if "export-packed" in in_range:
        captures["torch.export"] = to_exported_program

    torchshims.uninstall()
    stock = {name: error(capture, model, example, other) for name, capture in captures.items()}
    torchshims.install()
    shimmed = {name: error(capture, model, example, other) for name, capture in captures.items()}
    print(f"Largest error on new lengths, torch {torch.__version__}\n{'':14}{'stock':36}with shims")
    for name in captures:
        print(f"{name:14}{stock[name]:36}{shimmed[name]}")


if __name__ == "__main__":
    main()
