"""Classes for the idioms, which cannot define their own."""

import torch
from torch import nn

export = getattr(torch.jit, "export", lambda method: method)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * 2


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.utils.weight_norm(nn.Linear(3, 3))

    @export
    def other(self, x):
        return x + 1

    def forward(self, x):
        return self.layer(x)
