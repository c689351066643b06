import runpy
from typing import List

import pytest
import torch
from torch import nn

from tests.shims.bools import schemas
from tests.support import agrees, in_threads, install, reloaded, repairs, same, script, where_applied

pytestmark = where_applied("bool-script")


def check(model, *extra):
    scripted = script(model)
    for captured in scripted, reloaded(scripted):
        agrees(captured, model, *[(schemas.other(dtype), *extra) for dtype in schemas.DTYPES])


def literals():
    def helper(x):
        return torch.ops.aten.eq(x, False)

    def model(x):
        y = x.clone()
        y[x == 0] = True
        return helper(x), x != True, False < x, x + True, False * x, True + x, torch.full([x.size(0)], True), y

    check(model)


def variables():
    def model(x, flag: bool, flags: List[bool]):
        for other in flags:
            if flag:
                x = x * other
        return x == flag, flag + x, x.masked_fill(x == 0, flag), x.sum(1, flag)

    check(model, True, [False, True])
    check(model, False, [False])


def modules():
    class Inner(nn.Module):
        def forward(self, x):
            return x.ne(0).eq(False)

        def lazily(self, x):
            return x * True

    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.keep = Inner(), True

        def forward(self, x):
            return self.inner(x), self.inner.lazily(x), x == self.keep

    check(Outer())


def forked():
    def helper(x):
        return x == True

    def model(x):
        return torch.jit.wait(torch.jit.fork(helper, x))

    check(model)


def fx_source():
    import torch.fx

    def model(x):
        return x.ne(0).eq(False)

    check(torch.fx.symbolic_trace(model))


@pytest.mark.parametrize("case", [literals, variables, modules, forked, fx_source])
def test_kinds_of_code(case):
    repairs("bool-script", case, RuntimeError)


class Holder:
    def __init__(self, x: torch.Tensor):
        self.mask = x == False


def test_a_class():
    def model(x):
        return Holder(x).mask

    install("bool-script")
    script(Holder)
    check(model)


def lent():
    return [schema for schema in map(str, torch._C._jit_get_schemas_for_operator("aten::eq")) if "torchshims" in schema]


def test_nothing_stays_registered_and_submodules_survive_a_failure():
    class Inner(nn.Module):
        def forward(self, x):
            return x == True

    class Broken(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = Inner()

        def forward(self, x):
            return self.inner(x).no_such_method()

    install("bool-script")
    with pytest.raises(RuntimeError, match="no_such_method"):
        script(Broken())
    assert not lent()
    check(Inner())


def test_concurrent_compiles():
    install("bool-script")
    in_threads(*[literals] * 4)
    assert not lent()


REFUSED = {f"torch.{op}(True, True)" for op in ("add", "mul", "div")}  # with no tensor, these give a number in script
REFUSED.add("torch.norm(x.clone(), True)")  # compiled from overloads in Python, which cannot be lent one


def test_every_schema_with_a_scalar(tmp_path):
    calls = list(schemas.calls())
    path = tmp_path / "calls.py"
    path.write_text("import torch\n" + "".join(f"def f{i}(x):\n    return {s}\n" for i, (_, s) in enumerate(calls)))
    functions, right, refused = runpy.run_path(str(path)), set(), set()
    install("bool-script")
    for number, (op, source) in enumerate(calls):
        model = functions[f"f{number}"]
        # Each compile is slow, and the rewrite of False is shared with bool-trace.
        dtypes = [] if "False" in source else [dtype for dtype in schemas.DTYPES if schemas.eager_takes(model, dtype)]
        try:
            scripted = script(model) if dtypes else None
            for dtype in dtypes:
                print(source, dtype)  # shown if the next line fails
                same(scripted(schemas.other(dtype)), model(schemas.other(dtype)))
                right.add(op)
        except RuntimeError:  # a wrong result is an AssertionError, and fails the test
            refused.add(source)
    assert len(right) > 100
    assert refused <= REFUSED
