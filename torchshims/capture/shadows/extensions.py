"""Shows numpy's own functions to a C extension that is imported during a capture.

One that adds a dtype, as ml_dtypes does for onnx, takes `numpy.rint` for a C structure without a check.
"""

from __future__ import annotations

import _imp
from typing import Mapping, Tuple

from torchshims.core.aliases import Function, Owner, Passed
from torchshims.core.changes import lock
from torchshims.core.patches import Patches

Pairs = Mapping[str, Tuple[Function, Function]]  # by name: the stock function, and our wrapper


def hide_from(patches: Patches, module: Owner, pairs: Pairs) -> None:
    """For a swap. It holds on every thread, as the wrappers are there for all to see."""

    def show(ours: bool) -> None:
        with lock:
            for name, (stock, wrapper) in pairs.items() if patches.live else ():
                if vars(module).get(name) is (stock if ours else wrapper):
                    setattr(module, name, wrapper if ours else stock)

    def hiding(patches: Patches, load: Function) -> Function:
        def load_extension(*args: Passed) -> Passed:
            show(ours=False)
            try:
                return load(*args)
            finally:
                show(ours=True)

        return load_extension

    for step in "create_dynamic", "exec_dynamic":
        patches.replace(_imp, step, hiding)
