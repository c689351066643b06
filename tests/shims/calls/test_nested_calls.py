import collections
import dataclasses
import enum
import gc
import types

import pytest
import torch
from torch import nn

import torchshims
from tests.shims.calls.support import (
    by,
    by_default_onnx,
    by_export,
    by_onnx,
    by_trace,
    follows,
    r,
    rows,
    tensors,
)
from tests.support import (
    Wrapped,
    extra,
    install,
    needs,
    reloaded,
    repairs,
    same,
    to_onnx,
    torch_in,
    trace,
    where_applied,
)
from torchshims.capture import jit, onnx_runtime

pytestmark = where_applied("nested-calls")
REFUSALS = (RuntimeError, ValueError)


@dataclasses.dataclass(frozen=True)
class Result:
    loss: object
    logits: object
    states: object


class Cache:
    def __init__(self, keys):
        self.keys, self.kind = keys, "keys"

    def extend(self, layer, new):
        self.keys[layer] = torch.cat([self.keys[layer], new])
        return self.keys[layer]


class Decoder(nn.Module):
    def __init__(self, returns_it=True):
        super().__init__()
        self.layer, self.returns_it = nn.Linear(4, 4), returns_it

    def forward(self, x, cache):
        logits = cache.extend(0, self.layer(x)).sum(0) + cache.extend(1, x * 2).mean(0)
        return {"logits": logits, "cache": cache} if self.returns_it else logits


def step(size):
    return r(2, 4), Cache([r(size, 4), r(size, 4)])


def in_onnx(route, model, example, **options):
    extra("onnxruntime")
    if route is by_onnx:
        return onnx_runtime.start(to_onnx(model, example, **options).SerializeToString())
    program = torch.onnx.export(model, example, dynamo=True, verbose=False, **options)
    return onnx_runtime.start(program.model_proto.SerializeToString())


def names(session):
    return [each.name for each in session.get_inputs()], [each.name for each in session.get_outputs()]


@by()
@pytest.mark.parametrize(
    "result",
    [
        lambda x: Result(None, x.tanh(), (x * 2, [x * 3])),
        lambda x: (x.sum(1), Cache([x.tanh(), x * 2])),
        lambda x: {"a": types.SimpleNamespace(b=x + 1, c=None), "d": [x - 1, Cache([-x])]},
    ],
    ids=["dataclass", "object", "nested"],
)
def test_an_object_in_the_result(route, result):
    errors = (*REFUSALS, TypeError) if torch_in("2.11", "2.12") else REFUSALS  # That release hashes a result first.
    repairs("nested-calls", lambda: follows(route, Wrapped(result), rows), errors)


@by()
def test_a_cache_goes_in_and_comes_back(route):
    repairs("nested-calls", lambda: follows(route, Decoder(), step), REFUSALS)


@by()
def test_a_cache_that_is_not_returned_comes_back_too(route):
    install()
    model, (x, cache) = Decoder(returns_it=False).eval(), step(5)
    got = route(model, step(2), step(3))(x, cache)
    same(tensors(got), [model(x, cache), *cache.keys])


@by()
def test_a_write_in_place_comes_back(route):
    def model(x, cache):
        cache.keys[0].add_(x)
        return x * 2

    install()
    captured, x = route(Wrapped(model).eval(), *((r(n, 4), Cache([r(n, 4)])) for n in (2, 3))), r(5, 4)
    same(tensors(captured(x, Cache([torch.ones(5, 4)]))), [x * 2, x + 1])


@by()
def test_the_example_and_the_model_stay_as_they_were(route):
    install()
    model, example = Decoder().eval(), step(2)
    getattr(torch, "set_autocast_cache_enabled", bool)(True)
    keys, attributes = list(example[1].keys), set(vars(model))
    route(model, example, step(3))
    assert all(a is b for a, b in zip(example[1].keys, keys)) and set(vars(model)) == attributes
    assert getattr(torch, "is_autocast_cache_enabled", lambda: True)()


@by()
def test_one_tensor_in_two_places_is_two_inputs(route):
    install()
    model, (x, cache) = Decoder().eval(), step(2)
    got = route(model, (x.clone(), Cache([r(2, 4)] * 2)), (x, cache))(x, cache)
    same(tensors(got), tensors(model(x, cache)))


@needs("1.11")
def test_an_empty_cache_is_filled_in_each_attempt():
    def model(x, cache):
        cache.keys.append(x * 2 if len(x) > 2 else x)
        return cache

    install()
    cache, x = Cache([]), r(3)
    got = trace(model, (r(2), cache))(x, ())
    assert list(got) == ["keys_0"] and cache.keys == []
    same(got["keys_0"], x * 2)


class Ring:
    def __init__(self, values, place):
        self.values, self.place = values, place


@by()
def test_a_number_that_the_model_changes_is_an_input(route):
    def model(x, ring):
        ring.values, ring.place = ring.values + x * ring.place, ring.place + 1
        return ring

    install()
    x, values, example = r(3), r(3), (r(3), Ring(r(3), 2))
    if route in (by_trace, by_export):
        captured = route(Wrapped(model), example, example)
        got = list(captured(x, (values, torch.tensor(7))).values())
    else:
        session = in_onnx(route, Wrapped(model).eval(), example, input_names=["x", "values", "place"])
        got = onnx_runtime.Session(session, ["x", "values", "place"])(x, values, torch.tensor(7))
    same(got, [values + x * 7, torch.tensor(8)])
    assert example[1].place == 2


def test_a_text_that_the_model_changes_is_refused():
    def model(x, cache):
        cache.kind += "!"
        return x + cache.keys[0]

    install()
    with pytest.raises(NotImplementedError, match="changes cache.kind, which is neither"):
        trace(model, (r(2), Cache([r(2)])))


def test_a_size_in_an_object_of_the_result_keeps_its_name_under_check_trace():
    install()
    x = r(5)
    got = trace(lambda x: (Ring(x + 1, x.size(0) * 2), Ring(x - 1, 3)), (r(2),))(x)
    assert [list(each) for each in got] == [["values", "place"], ["values"]]
    same(tensors(got), [x + 1, torch.tensor(10), x - 1])


@pytest.mark.parametrize(
    "value, other",
    [
        (None, r(4)),
        (0.5, 2.0),
        (3, 4),
        (True, False),
        (False, None),
        ("sum", "mean"),
        ('é"\n\\', "e"),
        (float("inf"), 1.0),
    ],
)
def test_a_constant_is_checked(value, other):
    def case():
        traced, x = reloaded(trace(lambda x, given: x * len(repr(given)), (r(2), value))), r(3)
        same(traced(x, value), x * len(repr(value)))
        with pytest.raises((RuntimeError, torch.jit.Error), match="given"):
            traced(x, other)

    repairs("nested-calls", case, match="cannot be traced")


@needs("1.9")
def test_a_mixed_dict_is_taken_as_it_is():
    def batch(size, **changed):
        return {"image": r(size, 4), "offsets": [r(4), r(4)], "scale": 2.0, "mask": None, **changed}

    def model(given):
        return given["image"] * given["scale"] + sum(given["offsets"])

    install()
    traced, other = reloaded(trace(model, (batch(2),))), batch(3)
    same(traced(other), model(other))
    wrong = [batch(3, scale=1.0), batch(3, mask=r(3)), batch(3, offsets=[r(4)] * 3), dict(list(other.items())[::-1])]
    for each in wrong:
        with pytest.raises((RuntimeError, torch.jit.Error), match="torchshims guard"):
            traced(each)


@needs("1.9")
def test_what_torchscript_has_no_type_for_is_a_tuple_of_its_tensors():
    Mode = enum.Enum("Mode", "fast slow")

    def model(given, mode, pair):
        return given["inner"]["a"] * given["inner"]["n"] + given["b"] * mode.value + pair.first

    install()
    pair, (a, b, c) = collections.namedtuple("Pair", "first second")(r(2), None), r(3, 3)
    traced = trace(model, ({"inner": {"a": r(2), "n": 3}, "b": r(2)}, Mode.slow, pair))
    same(traced((a, b), (), (c, None)), a * 3 + b * 2 + c)


def test_a_tuple_keeps_its_places_and_a_dict_its_constants():
    install()
    x = r(3)
    traced = trace(lambda x: (x + 1, None, len(x), [{"n": 2, "name": "a", "none": None, "x": (x * 2,)}]), (r(2),))
    first, none, count, (rest,) = reloaded(traced)(x)
    assert none is None and count == 3 and list(rest) == ["n", "name", "x_0"] and (rest["n"], rest["name"]) == (2, "a")
    same([first, rest["x_0"]], [x + 1, x * 2])


def test_an_array_in_the_result_is_refused_by_its_path():
    numpy = pytest.importorskip("numpy")
    install()
    with pytest.raises(NotImplementedError, match="holds a ndarray at 1.table"):
        trace(lambda x: (x + 1, {"table": numpy.ones(2)}), (r(2),))


def test_what_stock_takes_keeps_its_signature():
    def schema():
        return str(trace(lambda x, named: (x + named["a"], [x]), (r(2), {"a": r(2)}), strict=False).schema)

    stock = schema()
    install()
    assert schema() == stock


@by(by_trace, by_export)
def test_the_weights_keep_their_names(route):
    install()
    model = Decoder()
    captured = (
        trace(model, step(2)) if route is by_trace else torch.export.export(model, step(2), strict=False).module()
    )
    assert sorted(captured.state_dict()) == sorted(model.state_dict())


def test_a_function_that_uses_a_module():
    install()
    layer, x = nn.Linear(4, 2), r(3, 4)
    same(reloaded(trace(lambda x, bias: (layer(x), bias), (r(2, 4), None)))(x, None), (layer(x), None))


def test_several_methods_and_check_inputs():
    class Model(Decoder):
        def plain(self, x):
            return self.layer(x)

        def scaled(self, x, scale):
            return self.layer(x) * scale

    install()
    model, (x, cache) = Model(), step(3)
    inputs = {"plain": (x,), "forward": step(2), "scaled": (x, 2.0)}
    traced = jit.function("trace_module")(model, inputs, check_inputs=[{**inputs, "forward": step(4)}])
    same([traced.plain(x), traced.scaled(x, 2.0)], [model.plain(x), model.scaled(x, 2.0)])
    same(tensors(traced(x, tuple(cache.keys))), tensors(model(x, cache)))


@needs("2.0")
def test_keywords_of_a_trace():
    install()
    model, (x, cache) = Decoder(), step(3)
    traced = trace(model, example_kwarg_inputs=dict(zip(["cache", "x"], step(2)[::-1])))
    same(tensors(traced(cache=tuple(cache.keys), x=x)), tensors(model(x, cache)))


@by(by_onnx, by_default_onnx)
def test_a_file_names_its_inputs_and_outputs_by_their_paths(route):
    install()
    inputs, outputs = ["x", "cache_keys_0", "cache_keys_1"], ["logits", "cache_keys_0_out", "cache_keys_1_out"]
    for model in Decoder().eval(), Decoder(returns_it=False).eval():
        assert names(in_onnx(route, model, step(2))) == (inputs, outputs)
        outputs[0] = "output"
    session = in_onnx(route, model, step(2), input_names=["a", "b"], output_names=["c"])
    assert names(session) == (["a", "b", "cache_keys_1"], ["c", "cache_keys_0", "cache_keys_1_out"])
    with pytest.raises(ValueError, match="input_names has 4 names"):
        in_onnx(route, model, step(2), input_names=list("abcd"))


@by(by_onnx, by_default_onnx)
def test_dynamic_axes_go_by_those_names(route):
    install()
    model, other, inputs = Decoder().eval(), step(5), ["x", "cache_keys_0", "cache_keys_1"]
    session = in_onnx(route, model, step(3), dynamic_axes={"x": {}, **{name: {0: "past"} for name in inputs[1:]}})
    same(onnx_runtime.Session(session, inputs)(*tensors(other)), tensors(model(*other)))


@needs("2.8")
@pytest.mark.parametrize("form", [lambda axes: axes, lambda axes: [axes, axes]], ids=["for_all", "for_each"])
def test_dynamic_shapes_of_an_object(form):
    install()
    model, (x, cache) = Decoder(), step(5)
    shapes = {"x": None, "cache": form({0: torch.export.Dim("past")})}
    program = torch.export.export(
        model, (r(2, 4),), {"cache": step(3)[1]}, dynamic_shapes=shapes, strict=False
    ).module()
    same(tensors(program(x, cache=tuple(cache.keys))), tensors(model(x, cache)))
    with pytest.raises(ValueError, match="1 entries for cache, whose tensors are: cache_keys_0, cache_keys_1"):
        torch.export.export(model, step(3), dynamic_shapes=(None, [None]), strict=False)


class Last(nn.Module):
    def forward(self, x, keep=0):
        return x[slice(-keep, None) if isinstance(keep, int) else keep] * 2


@needs("1.13")
def test_a_default_that_the_model_asks_about_stays_a_number():
    def case():
        session, x = in_onnx(by_onnx, Last(), (r(3, 4),), input_names=["x"]), r(3, 4)
        assert names(session)[0] == ["x"]
        same(onnx_runtime.Session(session, ["x"])(x), [x * 2])

    repairs("nested-calls", case)


@needs("1.11")
def test_a_number_that_was_passed_stays_an_input():
    def case():
        session, x = in_onnx(by_onnx, Last(), (r(3, 4), 1), input_names=["x", "keep"], opset_version=13), r(3, 4)
        same(onnx_runtime.Session(session, ["x", "keep"])(x, torch.tensor(2)), [x[-2:] * 2])

    with pytest.raises(AssertionError):
        case()
    install("nested-calls", "tensor-item")
    case()


@needs("1.11")
def test_a_number_that_the_model_makes_a_tensor_of_stays_an_input():
    def model(x, step, scale=2):
        return x * (torch.LongTensor([step]) if isinstance(step, int) else step)

    install()
    with pytest.warns(torchshims.ShimWarning, match="without .*tensor-item"):
        session = in_onnx(by_onnx, Wrapped(model), (r(2), 3), input_names=["x", "step"], opset_version=13)
    same(onnx_runtime.Session(session, ["x", "step"])(torch.ones(2), torch.tensor(5)), [torch.full((2,), 5.0)])


@by(by_trace, by_onnx)
def test_a_named_tuple_keeps_its_attributes(route):
    Pair = collections.namedtuple("Pair", "first second")
    model = Wrapped(lambda pair: pair.first - pair.second)
    repairs("nested-calls", lambda: follows(route, model, lambda size: (Pair(r(size), r(size)),)), AttributeError)


def test_a_number_in_a_new_object_of_the_arguments_class_is_an_input():
    install()
    traced = trace(lambda ring: Ring(ring.values * ring.place, ring.place + 1), (Ring(r(2), 2),))
    same(tensors(traced((torch.ones(2), torch.tensor(7)))), [torch.full((2,), 7.0), torch.tensor(8)])


@by(by_onnx, by_export)
def test_a_write_to_inputs_that_share_memory_is_refused(route):
    def model(x, cache):
        cache.keys[0].add_(x)
        return cache.keys[1].sum()

    install()
    base = torch.zeros(2, 3)
    with pytest.raises(NotImplementedError, match="share their memory"):
        route(Wrapped(model), *[(r(3), Cache([base[0], base]))] * 2)
    route(Wrapped(model), *[(r(3), Cache(list(base)))] * 2)


@pytest.mark.parametrize("hidden", ["array", "closure", "attribute"])
def test_data_that_would_become_a_constant_is_left_to_torch(hidden):
    class Listed(list):
        pass

    keys = r(2)
    cache = Cache(Listed([keys]))
    if hidden == "attribute":
        cache.keys.scale = r(2)
    else:
        cache.more = (lambda: keys) if hidden == "closure" else pytest.importorskip("numpy").ones(2)
    install()
    with pytest.raises(RuntimeError):
        trace(lambda x, cache: x + cache.keys[0], (r(2), cache))


@needs("1.11")
def test_a_change_on_the_other_side_of_a_branch_comes_back():
    def model(x, ring):
        if x.sum() > 0:
            ring.values = ring.values + x
        return x * 2

    install()
    traced, ones = trace(model, (-torch.ones(2), Ring(r(2), 0))), torch.ones(2)
    same(tensors([traced(ones, (ones,)), traced(-ones, (ones,))]), [ones * 2, ones * 2, ones * -2, ones])
    assert torchshims.verify(model, (-torch.ones(2), Ring(r(2), 0))).ok


@needs("1.11")
def test_a_write_in_inference_mode_comes_back():
    install()
    with torch.inference_mode():
        traced = trace(lambda x, ring: ring.values.add_(x) * 2, (r(2), Ring(r(2), 0)))
        same(tensors(traced(torch.ones(2), (torch.ones(2),))), [torch.full((2,), 4.0), torch.full((2,), 2.0)])


@needs("2.8", "2.10")
def test_a_collection_while_ops_are_taken_apart_leaves_the_weights_whole(monkeypatch):
    class Cyclic(nn.Linear):
        def forward(self, x):
            held = [super().forward(x)]
            held.append(held)
            return held[0] * 2

    def collecting(*args, stock=torch.export.exported_program._fakify_params_buffers):
        weights = stock(*args)
        gc.collect()
        return weights

    monkeypatch.setattr(torch.export.exported_program, "_fakify_params_buffers", collecting)
    gc.disable()
    try:
        with pytest.raises(RuntimeError, match="tensor does not have a device"):
            follows(by_default_onnx, Cyclic(4, 4), rows)
        install()
        follows(by_default_onnx, Cyclic(4, 4), rows)
    finally:
        gc.enable()
