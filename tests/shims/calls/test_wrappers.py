import math

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.shims.calls.support import by, by_default_onnx, by_export, by_onnx, by_trace, follows, r, rows
from tests.support import install, needs, reloaded, repairs, same, script, torch_in, trace, where_applied

REFUSALS = (RuntimeError, ValueError, TypeError, AssertionError)


def block():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh())


class Residual(nn.Module):
    def __init__(self, inner, call=lambda inner, x: inner(x)):
        super().__init__()
        self.inner, self.call = inner, call

    def forward(self, x):
        return x + self.call(self.inner, x)


def checkpointed():
    options = {"use_reentrant": True} if torch_in("1.11") else {}
    return Residual(block(), lambda inner, x: checkpoint(inner, x, **options))


class Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(context, part, x):
        with torch.no_grad():
            return part(x)


@by()
def test_a_checkpoint(route):
    install()
    follows(route, checkpointed(), rows)


@where_applied("checkpoint")
def test_stock_refuses_a_checkpoint():
    repairs("checkpoint", lambda: follows(by_trace, checkpointed(), rows), (RuntimeError, IndexError))


@where_applied("checkpoint")
def test_a_checkpoint_keeps_its_gradients_and_stays_one_in_eager_mode():
    install()
    model, x = checkpointed(), r(3, 4, requires_grad=True)
    same(torch.autograd.grad(trace(model, rows(2))(x).sum(), x), torch.autograd.grad((x + model.inner(x)).sum(), x))
    assert "Checkpoint" in type(model.call(model.inner, x).grad_fn).__name__


@needs("2.0")
@by(by_trace, by_onnx)
def test_a_librarys_own_checkpoint(route):
    call = (lambda *args: Recomputed.apply(*args)) if torch_in("2.14") else Recomputed.apply
    repairs("checkpoint", lambda: follows(route, Residual(block(), call), rows), (RuntimeError, IndexError))


def compiled(part):
    try:
        return torch.compile(part, backend="eager")
    except RuntimeError as error:
        pytest.skip(str(error))


def skip_export_between(route, since, before, reason):
    if route is by_export and torch_in(since, before):
        pytest.skip(reason)


@where_applied("compiled")
@by(by_trace, by_onnx, by_export)
@pytest.mark.parametrize("where", ["root", "child", "helper"])
def test_a_compiled_part(route, where):
    part = compiled((lambda x: x.view(x.size(0), 2, 2).flatten(1) * 2) if where == "helper" else block())
    model = part if where == "root" else Residual(part)
    if torch_in("2.1") and route is not by_export:
        repairs("compiled", lambda: follows(route, model, rows))
    install()
    follows(route, model, rows)


@where_applied("compiled")
def test_it_is_compiled_again_afterwards():
    graphs = []
    compiled(block())
    model = torch.compile(lambda x: x.sin(), backend=lambda graph, inputs: graphs.append(graph) or graph)
    install()
    trace(Residual(model), rows(2), check_trace=False)
    assert not graphs
    model(r(3))
    assert len(graphs) == 1


@by(by_onnx)
def test_data_parallel(route):
    repairs("data-parallel", lambda: follows(route, nn.DataParallel(block()), rows), ValueError)


@needs("2.8")
@pytest.mark.parametrize("name, wrap", [("data-parallel", nn.DataParallel), ("compiled", compiled)])
def test_dynamic_shapes_go_by_the_parameters_of_the_model_inside(name, wrap):
    def case():
        program = torch.export.export(
            wrap(model), rows(2), dynamic_shapes={"x": {0: torch.export.Dim("rows")}}, strict=False
        )
        same(program.module()(x), model(x))

    model, x = Residual(block()), r(5, 4)
    repairs(name, case, match="dynamic_shapes")


@where_applied("backward-hooks")
@pytest.mark.parametrize("register", ["register_backward_hook", "register_full_backward_hook"])
def test_a_backward_hook(register):
    model, calls = block(), []
    getattr(model[0], register)(lambda module, into, out: calls.append(module))
    repairs("backward-hooks", lambda: follows(by_trace, model, rows), ValueError)
    model(r(2, 4, requires_grad=True)).sum().backward()
    assert calls == [model[0]]


class Sized(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.norm, self.drop = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()
        self.scale, self.shift = 2.0, r(4)

    def forward(self, x, times: int = 2):
        y = self.drop(self.norm(self.layer(x)))
        for _ in range(times):
            y = y * self.scale + self.shift
        return y.view(x.size(0), 2, 2).flatten(1) / x.size(0)


class Branching(nn.Module):
    def forward(self, x):
        return x * 2 if x.size(0) > 2 else x - 1


@by(by_onnx, by_export, by_default_onnx)
@pytest.mark.parametrize(
    "make",
    [lambda: script(Sized()), lambda: reloaded(script(Sized())), lambda: trace(Sized().eval(), rows(2))],
    ids=["scripted", "loaded", "traced"],
)
def test_a_scripted_child(route, make):
    child = make()
    model = Residual(child)
    install("scripted-child")
    follows(route, model, rows)
    install()
    follows(route, model, rows)
    assert model.inner is child


@by(by_onnx, by_export)
def test_stock_refuses_a_scripted_child(route):
    repairs("scripted-child", lambda: follows(route, Residual(script(block())), rows), REFUSALS)


@by(by_onnx, by_export)
def test_a_scripted_child_keeps_both_sides_of_its_branch(route):
    if route is by_export and not torch_in("2.13"):
        pytest.skip("an export has no branches here")
    install()
    follows(route, Residual(script(Branching())), rows)


@by(by_onnx)
def test_a_scripted_child_that_changes_itself_is_refused(route):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = 0

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    install()
    with pytest.raises(NotImplementedError, match="changes its module"):
        route(Residual(script(Counting())), rows(2), rows(3))


def masked(x):
    steps, keep = torch.arange(x.size(0)), x[:, 0] > 0
    sees = torch.vmap(
        torch.vmap(lambda q, k: q.new_ones((), dtype=torch.bool) & (k <= q) & keep[k], (None, 0)), (0, None)
    )
    return sees(steps, steps).float() @ x


@needs("2.13")  # On torch 2.10, eager mode cannot index with a mapped value either.
@by()
def test_vmap_builds_a_mask(route):
    if route in (by_trace, by_onnx) or (route is by_export and not torch_in("2.14")):
        repairs("vmap", lambda: follows(route, Residual(masked), rows))
    install()
    follows(route, Residual(masked), rows)


@where_applied("vmap")
@by(by_trace, by_export)
@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.vmap(lambda column: column * 2 + x[:, 0], 1, 1)(x),
        lambda x: torch.vmap(torch.vmap(lambda a, b: torch.where(a > b, a, 1 - b), (0, None)), (0, 0))(x, x[:, 0]),
        lambda x: torch.vmap(lambda row: x[0] * 3)(x),
        lambda x: torch.vmap(lambda pair: {"sum": pair[0] + pair[1]})((x, -2 * x))["sum"],
        lambda x: torch.vmap(lambda value: value + x[0].half())(x[:, 0]).float(),
        lambda x: torch.vmap(lambda row: row * 2 if isinstance(row, torch.Tensor) else row)(x),
        lambda x: torch.vmap(lambda row: row * 2 if type(row) is torch.Tensor else row)(x),
        lambda x: torch.vmap(lambda row: torch.utils._pytree.tree_map_only(torch.Tensor, torch.neg, [row])[0])(x),
        lambda x: torch.vmap(lambda row: row.softmax(0))(x),
    ],
    ids=["axes", "nested", "unmapped", "trees", "promotion", "asks", "type", "tree_map", "reduces"],
)
def test_vmap_gives_eagers_result(route, function):
    skip_export_between(route, "2.8", "2.13", "torch cannot export or save a program that has called vmap")
    install()
    follows(route, Residual(function), rows)


@needs("2.13")
@by(by_trace, by_onnx)
def test_any_other_vmap_that_torch_fails_on_is_a_loop(route):
    def function(x):
        return torch.vmap(lambda row, place: row.softmax(0) + x[place].sum())(x, torch.arange(x.size(0)).flip(0))

    install()
    follows(route, Residual(function), rows)


@by(by_export)
def test_vmap_of_a_module_is_left_to_torch(route):
    skip_export_between(route, "2.8", "2.13", "torch cannot export or save a program that has called vmap")
    install()
    follows(route, Residual(block(), lambda inner, x: torch.vmap(inner)(x)), rows)


@where_applied("autocast")
def test_a_trace_under_autocast():
    def case():
        model, x = nn.Linear(4, 4), r(3, 4)
        with torch.autocast("cpu", dtype=torch.bfloat16, cache_enabled=True):
            eager = model(x)
            traced = reloaded(trace(model, rows(2)))
            assert torch.is_autocast_cache_enabled()
        same(traced(x), eager)

    repairs("autocast", case, match="requires grad as a constant")


@by(by_export)
def test_an_ensemble_is_left_to_torch(route):
    def ensemble(layer, x):
        stacked = {name: torch.stack([weight, weight * 2]) for name, weight in layer.named_parameters()}
        return torch.vmap(lambda weights: torch.func.functional_call(layer, weights, x))(stacked).mean(0)

    if torch_in("2.13"):
        install()
        follows(route, Residual(nn.Linear(4, 4), ensemble), rows)
    else:
        pytest.skip("stock torch fails on it")


@by(by_trace, by_onnx, by_export)
def test_a_checkpointed_part_runs_without_gradients(route):
    options = {"use_reentrant": True} if torch_in("1.11") else {}
    install()
    follows(route, Residual(lambda x: checkpoint(lambda y: y * (2 + torch.is_grad_enabled()), x, **options)), rows)


@by(by_export)
def test_a_scripted_child_answers_as_in_eager_mode(route):
    class Asking(nn.Module):
        def forward(self, x):
            return x * math.log(8, 2) if x.dtype == torch.float32 else -x

    install()
    model = Residual(script(Asking()), lambda inner, x: inner(x) if isinstance(inner, torch.jit.ScriptModule) else x)
    follows(route, model, rows)


@needs("2.8")
def test_a_wrapper_with_a_hook_is_not_dropped():
    model = compiled(Residual(block()))
    model.register_forward_hook(lambda module, inputs, result: result * 10)
    install()
    with pytest.raises(RuntimeError, match="dynamic_shapes"):
        torch.export.export(model, rows(2), dynamic_shapes={"x": {0: torch.export.Dim("rows")}}, strict=False)
