"""The idioms that are known to be silently wrong although guards are on. The docs describe each.

A program with one of them is counted in its route's tally, and judged again without it. A test requires that each is
still a hole, so an entry has to go when its hole is closed.
"""

from collections import namedtuple

from tests.differential import routes
from tests.support import torch_in

ONNX = [routes.onnx, routes.onnx_unnamed]
EXPORTS = [routes.exported, routes.exported_and_saved, routes.onnx_dynamo]
TRACES = [routes.saved, routes.traced, routes.closure, *ONNX]


class Hole(namedtuple("Hole", "text routes warns since before after", defaults=[TRACES, True, "1.0", None, ()])):
    """`text` is a part of the idiom. One that `warns` counts only where the capture did warn.

    It shows `after` these idioms.
    """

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
    # The type of a size in a trace, and of a value from `.item()` in an export.
    Hole("isinstance({number}, int)", warns=False),
    Hole("isinstance({real}, (int, float))", routes=TRACES + EXPORTS, warns=False, after=["{Real} = x.size(0) / 3"]),
    # A write to a constant of the graph lasts into the next call.
    Hole("torch.tensor({number}); {Scalar} += 1", warns=False, after=["{Number} = 3"]),
    # Faulty rules of the exporter: for a shift beyond the axis, and for `index_put` of a slice on the same line.
    Hole(".roll({number}, 0)", routes=ONNX, warns=False, before="2.13", after=["{Number} = len(x) + 1"]),
    Hole("[:, 0].index_put(", routes=ONNX, warns=False),
    # Writes that the tracer of a release with no guards drops, so that stock torch is wrong on the example itself.
    Hole(".clone(); {Seq}.data", before="1.7"),
    Hole("torch.zeros(2, 3); {Tmp}[1] =", before="1.1"),
]


def find(case, route, has_warned):
    here = [hole for hole in HOLES if route in hole.routes and torch_in(hole.since, hole.before)]
    return [hole for hole in here if (has_warned or not hole.warns) and any(map(hole.is_in, case.steps))]


def rest(case, known):
    """The program without these holes, which answer only for themselves. None if nothing is left."""
    return case.without([step for step in case.steps if any(hole.is_in(step) for hole in known)])
