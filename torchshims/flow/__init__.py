"""A capture keeps only the side of a branch that the example takes.

Symptom: a guard refuses another input, or `torch.export` "could not guard on data-dependent expression".
Cause: Python runs one side. So we run the statement once more with the other answer, and join the two results.

`rewriting` and `lowering` make a function's statements repeatable, and `functions` swaps that code in. `decisions`
finds the statement for a decision, `regions` runs it along each path, with `state` and `effects`, and `merging` joins
the paths. `traced` and `exported` are the back ends.
"""

from torchshims.core import BRANCHES
from torchshims.core.shim import TRACED, Route, Shim

SHIM = Shim.in_package(
    __name__,
    BRANCHES,
    "a capture keeps only the example's side of a branch",
    since="1.11",
    error=r"Could not guard on data-dependent expression",
    serves=(*TRACED, Route.EXPORT),
    starts_late=True,
)
SHIMS = (SHIM,)
