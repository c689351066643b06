"""Which seeds go through which route."""

import os
import re

import pytest

from tests.differential import routes
from tests.differential.idioms import IDIOMS
from tests.support import extra, needs, torch_in

CHOSEN = os.environ.get("DIFFERENTIAL_SEEDS")

# Programs that may be worse in TorchScript-based ONNX: the release that ends it, and the pattern of their source.
_EXEMPT_IN_ONNX = [
    # The documented limit of `onnx-packed`: this rounding fixes the number, which stock torch ignores there.
    (None, r"(?s)(?=.*total_length=(number\d+)\b).*round\(\1 / 7, 2\)"),
    # These lengths are followed, and the exporter writes a Clip of ints, which its opset does not have.
    ("1.8", r"(tmp\d+)\.numpy\(\)\s+\1\.clamp_\("),
]


def is_exempt(case, route):
    patterns = [pattern for before, pattern in _EXEMPT_IN_ONNX if torch_in(before=before)]
    return route in (routes.onnx, routes.onnx_unnamed) and any(re.search(each, case.source) for each in patterns)


def seeds_of(lap, every=1):
    """A lap of seeds has a program around each idiom. Laps that skip some start at different ones."""
    return range(lap * len(IDIOMS) + lap % every, (lap + 1) * len(IDIOMS), every)


def plan(route, seeds, since="1.0"):
    return pytest.param(route, seeds, id=route.__name__, marks=needs(since))


def chosen(seeds):
    return range(*map(int, CHOSEN.split(":"))) if CHOSEN else seeds


def require_runtime(route):
    if route in (routes.onnx, routes.onnx_unnamed):
        extra("onnxruntime")
    if route is routes.onnx_dynamo:
        extra("onnxscript")
