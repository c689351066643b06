import pytest
import torch
from torch import nn

from tests.support import follows, install, randn, repairs, trace, where_applied

pytestmark = where_applied("unflatten")


@pytest.mark.parametrize("model", [lambda x: x.unflatten(-1, (2, 3)), lambda x: nn.Unflatten(1, (3, 2))(x)])
def test_it_is_traced(model):
    repairs("unflatten", lambda: follows(model, *randn((2, 6), (4, 6))), RuntimeError, "Named tensors")


def test_sizes_that_do_not_fit_get_torchs_error():
    install("unflatten")
    with pytest.raises(RuntimeError, match="don't multiply up"):
        trace(lambda x: x.unflatten(1, (2, 2)), (torch.ones(2, 6),))
