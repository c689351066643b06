import pickle

import torch
from torch.autograd import Variable

from tests.support import install, python, repairs, same, where_applied

pytestmark = where_applied("fx-variable-call")


def model(x):
    return Variable(x) * x + Variable(x.data, requires_grad=False)


def test_it_detaches_and_pickles():
    def case():
        from torch.fx import symbolic_trace

        x = torch.randn(3, requires_grad=True)
        y = pickle.loads(pickle.dumps(symbolic_trace(model)))(x)
        same([y, torch.autograd.grad(y.sum(), x)], [model(x), x])

    repairs("fx-variable-call", case, TypeError, "Variable data has to be a tensor")


def test_variable_is_stock_outside_fx():
    from torch.fx import symbolic_trace

    install("fx-variable-call")
    symbolic_trace(model)
    assert "__call__" not in vars(type(Variable))


def test_fx_may_be_imported_later():
    python("""
        import torchshims.auto, torch.fx
        assert "detach" in torch.fx.symbolic_trace(lambda x: torch.autograd.Variable(x)).code
    """)
