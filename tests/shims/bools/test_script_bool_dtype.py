import pytest
import torch

from tests.shims.bools import schemas
from tests.shims.scripted import follows, keeps_its_graph
from tests.support import repairs, where_applied

pytestmark = where_applied("script-bool-dtype")


def literals():
    def model(x):
        y = x.clone()
        y *= True
        return x + True, x * False, torch.full([x.size(0)], True), torch.where(x > 0, x, False), x**True, y

    follows(model, *[(schemas.other(dtype),) for dtype in schemas.DTYPES])


def variables():
    def model(x, flag: bool):
        return x * flag, flag + x, flag == x, torch.add(x, flag), (x > 0) | flag

    follows(model, *[(schemas.other(dtype), flag) for dtype in schemas.DTYPES for flag in (True, False)])


@pytest.mark.parametrize("case", [literals, variables])
def test_the_repair(case):
    repairs("script-bool-dtype", case)


def test_other_calls_keep_their_graph():
    def make():
        def model(x, flag: bool):
            return x + 1, x.masked_fill(x > 0, True), x == flag, x.sum(1, flag), flag + 1, flag and flag, x * (x > 0)

        return model

    keeps_its_graph(make)
