"""Which tensor a number, a list or an array came from. It goes by identity: an equal value is the user's own."""

from __future__ import annotations

from torchshims.capture.run import Run
from torchshims.core.aliases import Tensor


class _Origins:
    def __init__(self) -> None:
        self.by_id: dict[int, tuple[object, Tensor]] = {}  # with the thing, so that its id stays its own


def remember(run: Run, thing: object, tensor: Tensor) -> None:
    run.state(_Origins).by_id[id(thing)] = (thing, tensor)


def forget(run: Run | None, thing: object) -> None:
    if run:
        run.state(_Origins).by_id.pop(id(thing), None)


def tensor_of(run: Run, thing: object) -> Tensor:
    """None for a thing that is not from a tensor."""
    return run.state(_Origins).by_id.get(id(thing), (None, None))[1]
