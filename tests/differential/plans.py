"""Which seeds go through which route."""

import os

import pytest

from tests.differential import routes
from tests.differential.idioms import IDIOMS
from tests.support import extra, needs

CHOSEN = os.environ.get("DIFFERENTIAL_SEEDS")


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
