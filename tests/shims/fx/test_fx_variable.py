import torch

from tests.support import repairs, same, where_applied
from torchshims.shims.table import SHIMS

pytestmark = where_applied("fx-variable")


def test_generated_code():
    repairs("fx-variable", SHIMS["fx-variable"].probe, AttributeError, "Variable")


def test_the_old_spelling():
    x = torch.randn(2)
    repairs("fx-variable", lambda: same(torch.autograd.variable.Variable(x), x), AttributeError)
