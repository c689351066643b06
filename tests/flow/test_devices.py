"""On a GPU, a wrong index on the side that is not taken would end the process's use of the device."""

import pytest
import torch

from tests import support
from tests.flow.forms import FORMS
from tests.shims.guards import routes
from tests.support import agrees, install, needs

pytestmark = [needs("1.13"), pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]


@pytest.mark.parametrize("name", [name for name in FORMS if name != "cache_in_the_model"])
def test_both_sides(name):
    install()
    model, *inputs = FORMS[name]()
    model = model.cuda() if isinstance(model, torch.nn.Module) else model
    inputs = [tuple(each.cuda() for each in given) for given in inputs]
    agrees(routes.saved(model, *inputs), model, *inputs)


@pytest.mark.parametrize("look_up", [lambda table, ids: table[ids], lambda table, ids: torch.embedding(table, ids)])
def test_an_index_that_only_the_example_has_out_of_range(look_up):
    def model(table, ids):
        return look_up(table, ids) if (ids < 4).all() else table[ids % 4] * 2

    install()
    example = torch.randn(4, 2).cuda(), torch.tensor([1, 900]).cuda()
    traced = support.trace(model, example)
    torch.cuda.synchronize()
    agrees(traced, model, example)
    assert "it cannot run on the example" in routes.refusal(traced, (example[0], example[1] % 4))
