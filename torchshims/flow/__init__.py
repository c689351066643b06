"""A capture keeps only the side of a branch that the example takes, and only as many steps of a loop.

Symptom: a guard refuses another input, or `torch.export` "could not guard on data-dependent expression".
Cause: Python runs one side. So we run the statement once more with the other answer, and join the two results.

`rewriting` and `lowering` make a function's statements repeatable, and `functions` swaps that code in. `decisions`
finds the statement for a decision, `regions` runs it along each path, with `state` and `effects`, and `merging` joins
the paths. `looping` builds loops on these. `traced` and `exported` are the back ends.
"""

from torchshims.core import BRANCHES, LOOPS
from torchshims.core.shim import TRACED, Route, Shim

_BRANCHES = Shim.in_package(
    __name__,
    BRANCHES,
    "a capture keeps only the example's side of a branch",
    since="1.11",
    error=r"Could not guard on data-dependent expression",
    serves=(*TRACED, Route.EXPORT),
    starts_late=True,
)
_LOOPS = Shim.in_package(
    __name__,
    LOOPS,
    "a capture unrolls a loop at the example's count",
    since="1.11",
    serves=(*TRACED, Route.EXPORT),
    starts_late=True,
)
SHIMS = (_BRANCHES, _LOOPS)
