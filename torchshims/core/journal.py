"""Which shim repaired what, at which line: for the `torchshims` logger at DEBUG, and for `verify`.

Each attempt at a capture has a page. Only the attempt that counts passes its notes on, to the page around
it or else to the log. While nobody reads, there is no page, and a repair costs nothing more.
"""

from __future__ import annotations

import logging
import sys
import threading
from contextvars import ContextVar
from typing import Iterable, Sequence

from torchshims.core import UNROLLED, frames, places
from torchshims.core.aliases import FxNode, Node, Passed
from torchshims.core.places import Place

_log = logging.getLogger("torchshims")
_page: ContextVar[Page | None] = ContextVar("page", default=None)


class Page:
    """Open from its making until `close`."""

    def __init__(self) -> None:
        self.notes: list[tuple[str, Place | None, Sequence[Passed]]] = []  # shim, place, and the exits that it took
        self.exits: list[Passed] = []  # since the last note
        self.changed: list[Place | None] = []  # since the last note
        self.guards: dict[Place, str] = {}  # the branches and loops that are not captured, each with the reason
        self.made_at: dict[FxNode, Place | None] = {}
        self.thread, self._outer = threading.get_ident(), _current()
        # A line of the frame that started the capture says nothing about the model.
        start = places.users_frame()
        self.start: tuple[int, Place] | None = start and (id(start), (start.f_code.co_filename, start.f_lineno))
        self._token = _page.set(self)

    def close(self, counts: bool = True) -> list[tuple[str, Place | None]]:
        """Returns each shim with each of its places, once."""
        _page.reset(self._token)
        # A value that was followed at first may have been frozen in the end, as on stock torch.
        kept = [note[:2] for note in self.notes if counts and (not note[2] or any(each.followed for each in note[2]))]
        placed = {shim for shim, place in kept if place}
        repairs = [(shim, place) for shim, place in dict.fromkeys(kept) if place or shim not in placed]
        if self._outer:
            self._outer.notes += [(shim, place, ()) for shim, place in repairs]
            self._outer.guards.update(self.guards if counts else {})
        else:
            _publish(repairs)
            for place, reason in self.guards.items() if counts else ():
                text = (
                    "at %s:%d %s"
                    if reason.startswith(UNROLLED)
                    else "the branch at %s:%d has only the example's side, since %s"
                )
                _log.debug(text, *place, reason)
        return repairs

    def place_of_call(self) -> Place | None:
        frame = places.users_frame()
        if frame is None or (self.start and id(frame) == self.start[0]):
            return None
        return frame.f_code.co_filename, frame.f_lineno

    def place_of_node(self, node: Node | FxNode) -> Place | None:
        if hasattr(node, "op") and node in self.made_at:
            return self.made_at[node]
        found = [place for place in places.of_node(node) if frames.is_users(place[0])]
        if self.start and self.start[1] in found:  # a traced node's stack goes on past the model
            found = found[: len(found) - 1 - found[::-1].index(self.start[1])]
        return found[0] if found else None


def _current() -> Page | None:
    page = _page.get()
    return page if page and page.thread == threading.get_ident() else None


def page_if_read() -> Page | None:
    return Page() if _current() or _log.isEnabledFor(logging.DEBUG) else None


def note(shim: str, args: Sequence[object] = ()) -> None:
    """This shim has changed the nodes given to `changing`, or else the present call, which has these arguments."""
    page = _current()
    if page is None:
        page = page_if_read()  # outside a capture, as when a model is saved
        if page:
            page.notes.append((shim, page.start and page.start[1], ()))
            page.close()
    elif page.changed:
        page.notes += [(shim, place, ()) for place in page.changed]
        page.changed = []
    else:
        nodes = [each for each in args if type(each) is sys.modules["torch"]._C.Node] or [places.node_in_conversion()]
        place = page.place_of_call() if nodes[0] is None else page.place_of_node(nodes[0])
        page.notes.append((shim, place, [each for each in page.exits if (each.file, each.line) == place][-1:]))
        page.exits = []


def changing(*nodes: Node | FxNode) -> None:
    """For a repair of a graph, before it changes these nodes."""
    page = _current()
    if page:
        page.changed += map(page.place_of_node, nodes)


def changing_line(place: Place) -> None:
    page = _current()
    if page:
        page.changed.append(place)


def remember(node: FxNode) -> None:
    """For a node that may be changed later. FX's own do not know their line."""
    page = _current()
    if page:
        page.made_at[node] = page.place_of_call()


def note_exit(exit: object) -> None:
    page = _current()
    if page:
        page.exits.append(exit)


def note_attempt(reason: str) -> None:
    _log.debug("the capture is made again, since %s", reason)


def note_guard(place: Place, reason: str) -> None:
    page = _current()
    if page:
        page.guards.setdefault(place, reason)


def note_static(reason: str) -> None:
    _log.debug("the capture is static, since %s", reason)


def _publish(repairs: Iterable[tuple[str, Place | None]]) -> None:
    for shim, place in repairs:
        text = f"{place[0]}:{place[1]}" if place else ""
        _log.debug("%s acted%s", shim, text and f" at {text}", extra={"shim": shim, "place": text})
