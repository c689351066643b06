"""The idioms that are known to be silently wrong although guards are on. docs/guards.md describes each.

A program with one of them is counted in its route's tally, and judged again without it. A test requires that each is
still a hole, so an entry has to go when its hole is closed.
"""

from collections import namedtuple

from tests.differential import routes
from tests.support import torch_in

ONNX = [routes.onnx, routes.onnx_unnamed]
TRACES = [routes.saved, routes.traced, routes.closure, *ONNX]


class Hole(namedtuple("Hole", "text routes warns since before", defaults=[TRACES, True, "1.0", None])):
    """`text` is a part of the idiom. One that `warns` counts only where the capture did warn."""

    def is_in(self, step):
        return self.text in step.idiom


HOLES = [
    # A tensor that is written to while numpy shares it.
    Hole(".clone().numpy(); {Held}[-1] +="),
    Hole("{Held} = {Tmp}.numpy(); {Tmp}.clamp_("),
    Hole(".numpy()[0] = 7"),
    # In ONNX, a tensor that is read after a write through the `.data` of its view.
    Hole(".view(-1).data.zero_()", routes=ONNX),
    # An assignment to `.data`.
    Hole(".data = "),
    Hole(".data += "),
]


def find(case, route, has_warned):
    here = [hole for hole in HOLES if route in hole.routes and torch_in(hole.since, hole.before)]
    return [hole for hole in here if (has_warned or not hole.warns) and any(map(hole.is_in, case.steps))]


def rest(case, known):
    """The program without these holes, which answer only for themselves. None if nothing is left."""
    return case.without([step for step in case.steps if any(hole.is_in(step) for hole in known)])
