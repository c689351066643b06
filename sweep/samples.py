"""torch's own OpInfo samples, each as a module of its tensors."""

import functools
import itertools
import random
import re
import sys
from unittest import mock

import numpy
import torch

from torchshims.capture import trees

# A result cannot be compared if it is random, uninitialised or one of several.
# The others are for training or for torch itself, or no model calls them.
LEFT_OUT = [
    r"rand|dropout|bernoulli|multinomial|normal($|\.)|uniform|cauchy|exponential$|geometric|rrelu|fractional",
    r"multi_head_attention_forward|empty|resize|svd|eig|pca",
    r"^_|_copy$|backward|\.grad|sparse|jiterator|as_strided|special\.(.*bessel|.*polynomial|airy|zeta)",
]


@functools.lru_cache(maxsize=None)
def ops():
    with mock.patch.object(sys, "argv", sys.argv[:1]):  # torch's helpers read the command line.
        from torch.testing._internal.common_methods_invocations import op_db

    named = {".".join(filter(None, [info.name, info.variant_test_name])): info for info in op_db}
    return {name: info for name, info in sorted(named.items()) if not re.search("|".join(LEFT_OUT), name)}


class Sample(torch.nn.Module):
    def __init__(self, info, sample):
        super().__init__()
        self.call = info.op, (sample.input, *sample.args), sample.kwargs
        self.inputs = [each.detach().clone().contiguous() for each in trees.tensors(self.call)]
        self.form = repr(trees.replace(self.call[1:], _without_sizes))

    def forward(self, *tensors):
        given = iter(tensors)
        op, args, kwargs = trees.replace(self.call, lambda each: next(given) if torch.is_tensor(each) else each)
        return tuple(trees.tensors(op(*args, **kwargs)))

    def run(self, function):
        return list(function(*(each.clone() for each in self.inputs)))

    def is_usable(self):
        """A file has only real, dense tensors. Scalars and empty ones are no model's inputs."""
        try:
            results = self.run(self)
        except Exception:
            return False
        is_plain = all(each.numel() and not each.is_complex() and not each.is_sparse for each in results + self.inputs)
        return is_plain and results and self.inputs and self.inputs[0].dim() and not self.call[2].get("dropout_p")


def _without_sizes(value):
    return (value.dtype, value.dim()) if torch.is_tensor(value) else value


def of(name, dtype, seed):
    info = ops()[name]
    if not info.supports_dtype(dtype, "cpu"):
        return []
    for module in random, numpy.random:
        module.seed(seed)
    torch.manual_seed(seed)
    # Newer releases would seed each sample themselves, and so give the same values twice.
    options = {"set_seed": False} if "set_seed" in info.sample_inputs.__code__.co_consts else {}
    found = itertools.islice(info.sample_inputs("cpu", dtype, **options), 200)
    return [sample for sample in (Sample(info, each) for each in found) if sample.is_usable()]
