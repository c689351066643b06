"""A list of what shims have handed to a capture, such as repairs of its graph."""

from __future__ import annotations

from typing import Callable, Generic, Iterator, TypeVar

from torchshims.capture.hook import Capture
from torchshims.core.calls import Refusal
from torchshims.core.changes import lock
from torchshims.core.patches import Patches

Part = TypeVar("Part")


class Roster(Generic[Part]):
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._members: list[tuple[Patches, Part]] = []

    def add(self, shim: Patches, part: Part) -> None:
        """Until `shim` is undone. The capture stays hooked for as long."""
        self._capture.keep(shim)
        with lock:
            if (shim, part) not in self._members:
                shim.join(self._members, (shim, part))

    def __iter__(self) -> Iterator[tuple[Patches, Part]]:
        """In the table's order, without the shims that the present attempt leaves out."""
        members = sorted(self._members, key=lambda member: member[0].rank)
        return (member for member in members if member[0].name not in self._capture.run().left_out)

    def each(self, action: Callable[[Patches, Part], object]) -> None:
        """An error costs that shim its repair. A true result says that it has changed something."""
        for shim, part in self:
            try:
                if action(shim, part):
                    self._capture.credit(shim.name)
            except Refusal:
                raise
            except Exception as error:
                self._capture.recover()
                shim.report(error)
