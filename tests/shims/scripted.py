"""What the tests of the script shims share."""

import re

import torch

from tests.support import agrees, install, reloaded, script


def follows(model, *others):
    """Also after save and load."""
    scripted = script(model)
    for captured in scripted, reloaded(scripted):
        agrees(captured, model, *(others or [(torch.randn(2, 4),), (torch.randn(3, 2).double(),)]))


def keeps_its_graph(make):
    """`make` gives a new function each time, as torch compiles each only once."""

    def text():
        return re.sub(r"\.?___torch_mangle_\d+", "", str(script(make()).graph))

    stock = text()
    install()
    assert text() == stock
