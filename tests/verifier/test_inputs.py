"""Keyword inputs, declared axes, and inputs of unusual kinds."""

import collections
import dataclasses

import pytest
import torch
from torch import nn

from tests.support import install, needs, torch_in
from tests.verifier.support import by_each_route, flagged, over_steps, passed, r
from torchshims import verify

pytestmark = needs("1.4")


class Encoder(nn.Embedding):
    def forward(self, ids=None, mask=None, past=None, mode="sum", **others):
        assert past is None and mode == "mean"
        return {"pooled": (super().forward(ids) * mask[..., None].float()).mean(1)}


@needs("1.7")  # an older trace cannot return a dict
@by_each_route
def test_keyword_inputs_in_any_mapping(via):
    ids, mask = torch.tensor([[3, 9, 4], [5, 1, 0]]), torch.tensor([[1, 1, 1], [1, 1, 0]])
    kwargs = collections.UserDict(mode="mean", mask=mask, past=None, ids=ids)
    more = ({"ids": ids.repeat(1, 3), "mask": mask.repeat(1, 3)},)
    report = passed(Encoder(10, 4).eval(), (), kwargs=kwargs, via=via, inputs=[more])
    assert report.dynamic == {"ids": [0, 1], "mask": [0, 1]}
    assert report.replay("inputs[0]")[1]["mode"] == "mean"


@pytest.mark.parametrize("axes", [[0], 0, (-2,), {0: "batch"}])
def test_only_declared_axes_vary(axes):
    report = passed(over_steps, r(2, 5), dynamic={"x": axes})
    assert "Dynamic axes: x: 0." in str(report) and not [c for c in report.checks if "axis 1" in c.variation]


def test_a_name_stands_for_all_its_tensors_and_a_stuck_axis_is_noted():
    def model(pair, y):
        return pair[0] + pair[1] + y

    example = ([r(1, 4), r(1, 4)], r(1, 4))
    assert list(passed(model, example, dynamic={"pair": [1], "y": [1]}).dynamic) == ["pair[0]", "pair[1]", "y"]
    assert "no other size for axis 1 of pair[0]" in str(verify(model, example, dynamic={"pair[0]": [1]}))


def nested(levels):
    return [nested(levels - 1)] if levels else r(1)


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"dynamic": {"y": [0]}}, ValueError, "names 'y', but .* are: 'x'"),
        ({"dynamic": {"x": [2]}}, ValueError, "axis 2 of x, which has 2"),
        ({"dynamic": {"x": "0"}}, ValueError, "whole numbers"),
        ({"dynamic": [0]}, TypeError, "dynamic must map"),
        ({"dynamic": {"x": [0]}, "inputs": [r(2, 9)]}, ValueError, "axis 1 of x, which dynamic= leaves fixed"),
        ({"kwargs": [1]}, TypeError, "kwargs must be a mapping"),
        ({"kwargs": {"z": 1}}, ValueError, "fails on the example.*'z'"),
        ({"opset": 11}, ValueError, "opset is for"),
        ({"timeout": 0}, ValueError, "timeout must be"),
        ({"captured": 3}, TypeError, "captured must be"),
        ({"save": "no/such/model.pt"}, ValueError, "there is no folder"),
        ({"save": "."}, ValueError, "not a regular file"),
        ({"save": "a.pt", "captured": "b.pt"}, ValueError, "save is for"),
        ({"example_inputs": (nested(40),)}, ValueError, "more than 32 levels"),
        ({"example_inputs": ([r(1)] * 600,)}, ValueError, "more than 512 tensors"),
        ({"example_inputs": ([0] * 200000,)}, ValueError, "more than 100000 items"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        verify(**{"model": over_steps, "example_inputs": r(2, 5), **options})


def test_every_one_of_many_inputs_is_varied():
    def model(*many):
        return sum(many[:-1]) + torch.from_numpy(many[-1].numpy().copy())

    assert flagged(model, tuple(r(()) for _ in range(100))).ignored_inputs == ["input 99"]


def test_tensors_in_objects_are_varied_and_left_alone():
    batch = dataclasses.make_dataclass("Batch", ["x", "name"], frozen=True)(torch.ones(3), "first")

    def model(batch):
        return batch.x.mul_(2) + len(batch.name)

    if torch_in("1.8"):  # The changed object is a part of the result, which stock torch cannot return.
        assert "nested-calls repairs this" in str(verify(model, batch))
        install()
    report = passed(model, batch)
    assert report.dynamic == {"batch.x": [0]} and batch.x.tolist() == [1, 1, 1]


@pytest.mark.parametrize("name", "uint8 int16 uint16 uint32 uint64 float16 bfloat16 complex64 float8_e5m2".split())
@needs("1.11")
def test_dtypes(name):
    if not hasattr(torch, name):
        pytest.skip("this torch has no such dtype")
    assert len(passed(lambda x: x.clone(), torch.arange(6).view(2, 3).float().to(getattr(torch, name))).checks) > 10


@needs("1.11")
def test_quantized_and_sparse():
    quantized = torch.quantize_per_tensor(r(2, 3), 0.1, 10, torch.quint8)
    assert passed(lambda x: x.relu(), quantized).dynamic == {"x": [0, 1]}
    flagged(lambda x: x.dequantize() * float(x.dequantize().sum()), quantized)
    huge = torch.sparse_coo_tensor([[0, 5], [7, 9]], [1.0, 2.0], (10**6, 10**6))
    assert "x: larger values" in [check.variation for check in passed(lambda x: x * 2, huge).checks]
