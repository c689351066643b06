"""Traces a published model at one image size, and runs it at another. Needs `pip install efficientnet-pytorch`."""

import warnings

import torch
from efficientnet_pytorch import EfficientNet

import torchshims

warnings.simplefilter("ignore")
torch.manual_seed(0)
model = EfficientNet.from_name("efficientnet-b0", image_size=None, batch_norm_momentum=0.0)  # pads to suit each image
model(torch.randn(8, 3, 96, 96))  # without batch-norm statistics, a net with random weights ignores its input
example, other = torch.randn(1, 3, 96, 96), torch.randn(1, 3, 97, 130)
eager = model.eval()(other)

print(f"stock torch: off by {(torch.jit.trace(model, example)(other) - eager).norm() / eager.norm():.0%}")
torchshims.install()
print(f"with shims:  off by {(torch.jit.trace(model, example)(other) - eager).norm() / eager.norm():.0%}")
