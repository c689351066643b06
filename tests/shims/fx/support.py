"""What the tests of the FX shims share."""

import copy
import pickle

import torch

from tests.support import agrees, python, same, torch_in


def traced(model):
    from torch.fx import symbolic_trace

    return symbolic_trace(model)


def targets(module):
    return [getattr(node.target, "__name__", node.target) for node in module.graph.nodes]


def inputs():
    return [(torch.randn(4, 3),), (torch.randn(7, 3),)]


def follows(model):
    """Also as a copy, after pickling, and with dead code dropped."""
    module = traced(model)
    agrees(module, model, *inputs())
    agrees(copy.deepcopy(module), model, *inputs())
    loaded = pickle.loads(pickle.dumps(module))
    agrees(loaded, model, *inputs())
    if torch_in("1.10"):
        for each in module, loaded:
            each.graph.eliminate_dead_code()
            each.recompile()
            agrees(each, model, *inputs())


def run_without_us(models, folder):
    (x,) = inputs()[1]
    (folder / "in").write_bytes(pickle.dumps((list(map(traced, models)), x)))
    python(f"""
        import pickle, sys
        modules, x = pickle.load(open({str(folder / "in")!r}, "rb"))
        pickle.dump([[each(x.clone()), each(x.clone())] for each in modules], open({str(folder / "out")!r}, "wb"))
        assert "torchshims" not in sys.modules
    """)
    for got, model in zip(pickle.loads((folder / "out").read_bytes()), models):
        same(got, [model(x.clone())] * 2)
