import pytest
import torch

from tests.support import extra, needs
from torchshims import verify

ROUTES = {"trace": "1.4", "onnx": "1.11", "export": "2.6", "onnx-dynamo": "2.8"}
by_each_route = pytest.mark.parametrize("via", [pytest.param(via, marks=needs(ROUTES[via])) for via in ROUTES])
r = torch.randn


def report_of(model, example, **options):
    if "onnx" in options.get("via", ""):
        extra("onnxruntime")
    return verify(model, example, **options)


def passed(model, example, **options):
    report = report_of(model, example, **options)
    assert report.ok, str(report)
    return report


def flagged(model, example, **options):
    report = report_of(model, example, **options)
    assert not report.ok and report.captured is None, str(report)
    return report


def over_steps(x):
    return sum(x[:, step] * step for step in range(x.size(1)))


def left_out(report):
    return {check.variation: check.detail for check in report.checks if check.result == "left-out"}
