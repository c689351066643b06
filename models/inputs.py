"""Inputs for the models. Each list starts with the example, and goes on to other batch sizes, lengths and sizes."""

import torch
from torch import randn

LENGTHS = [(7, 5, 3), (7, 6, 4, 2), (11, 4, 2), (5, 5, 1)]
IMAGES = [(2, 32, 32), (3, 32, 32), (2, 48, 64), (2, 37, 45)]


class Call(torch.nn.Module):
    """Calls a model with keywords, or picks among its outputs."""

    def __init__(self, model, how):
        super().__init__()
        self.model, self.how = model, how

    def forward(self, *args):
        return self.how(self.model, *args)


def first(model):
    return Call(model, lambda model, *args: model(*args)[0])


def each(model, make, *specs):
    made = [make(*spec) for spec in specs]
    return model, [args if isinstance(args, tuple) else (args,) for args in made]


def images(model, channels, *specs):
    return each(model, lambda batch, height, width: randn(batch, channels, height, width), *specs)


def sequences(model, make, usual, shorter, longer):
    return each(model, make, (3, usual), (5, usual), (1, usual), (3, shorter), (2, longer))


def pictures(model, *sizes, channels=3):
    return sequences(model, lambda batch, size: randn(batch, channels, *size), *sizes)


def ids(*shape, below=30):
    return torch.randint(3, below, shape)


def padded_ids(*lengths, below=30):
    return ids(len(lengths), max(lengths), below=below) * (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None])


def spread(batch, steps):
    """Lengths from full down to half."""
    return torch.linspace(steps, max(1, steps // 2), batch).long()


def mask(batch, steps):
    return (torch.arange(steps) < spread(batch, steps)[:, None]).long()


def calibrated(model, *args):
    """With real batch-norm statistics, without which a deep net ignores its input."""
    for layer in model.eval().modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            layer.train().momentum = 1.0
    with torch.no_grad():
        model(*args)
    return model.eval()
