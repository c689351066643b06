"""Captures Tacotron2 on one text and one number of frames, and runs it on others.

Needs `pip install torchaudio onnx onnxruntime`.
"""

import inspect
import io
import warnings

import onnxruntime
import torch
from torchaudio.models import Tacotron2

import torchshims


def batch(letters, frames):
    """Two sentences, of which the second is a little shorter."""
    lengths = [torch.tensor([count, count - 2]) for count in (letters, frames)]
    return torch.randint(1, 100, (2, letters)), lengths[0], torch.randn(2, 80, frames), lengths[1]


def by_trace(model, example):
    return torch.jit.trace(model, example)


def by_onnx(model, example):
    file, names = io.BytesIO(), ["tokens", "token_lengths", "frames", "frame_lengths"]
    axes = {"tokens": {1: "letters"}, "frames": {2: "steps"}}
    options = {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
    torch.onnx.export(model, example, file, input_names=names, dynamic_axes=axes, opset_version=13, **options)
    session = onnxruntime.InferenceSession(file.getvalue(), providers=["CPUExecutionProvider"])

    def run(*inputs):
        feed = dict(zip(names, inputs))
        return list(
            map(
                torch.from_numpy,
                session.run(None, {each.name: feed[each.name].numpy() for each in session.get_inputs()}),
            )
        )

    return run


class Prenet(torch.nn.Sequential):
    """Tacotron2's own drops half of its values also in eval mode, so no two calls could be compared."""

    def forward(self, x):
        for layer in self:
            x = layer(x).relu()
        return x


warnings.simplefilter("ignore")
onnxruntime.set_default_logger_severity(3)
torch.manual_seed(0)
model = Tacotron2(decoder_rnn_dim=128, attention_rnn_dim=128).eval()
model.decoder.prenet = Prenet(*model.decoder.prenet.layers)

torchshims.install()
for capture in by_trace, by_onnx:
    captured = capture(model, batch(12, 20))
    for letters, frames in (30, 75), (5, 8):
        other = batch(letters, frames)
        got, eager = captured(*other)[1], model(*other)[1]
        error = (got - eager).norm() / eager.norm()
        print(f"{capture.__name__}: {letters} letters, {got.size(2)} frames, off by {error:.2%}")
