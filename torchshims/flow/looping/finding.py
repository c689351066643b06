"""Asks for a loop when an attempt meets its count, or a test that ends it."""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING

from torchshims.capture import handlers, source
from torchshims.core import UNROLLED, trust
from torchshims.flow import functions, notes, rewriting
from torchshims.flow.notes import Kind, Note

if TYPE_CHECKING:
    from torchshims.flow.decisions import Flow

FEW_STEPS = "it has few steps, or goes over what only Python can make"


def ask(flow: Flow, frame: FrameType, is_exit: bool) -> str:
    """Returns why there is a guard. That is empty if the line has no loop, or one that has been asked for before."""
    line, frame = frame.f_lineno, source.running(frame)[0]
    code = source.original(frame.f_code)
    rewritten = rewriting.of(code)
    if isinstance(rewritten, str) or trust.covers(code.co_filename, line):
        return ""
    site = next((each for each in rewritten.sites if line in (each.exits if is_exit else each.header)), None)
    if site is None or any(name in (*frame.f_locals, *frame.f_globals) for name in site.builtins):
        return ""
    note = Note(Kind.LOOP, code, site.line)
    reason = (
        notes.reason_to_unroll(flow.notes, code, site.line)
        or notes.reason_to_give_up(flow.notes)
        or flow.backend.loops.obstacle()
    )
    if not reason and (functions.is_made_anew(frame) or not functions.with_code(flow.run, code)):
        reason = "its function is defined while the model runs"
    if not reason and note not in flow.notes:
        wanted = rewriting.of(code, dict(notes.to_rewrite(flow.notes | {note}))[code])
        if isinstance(wanted, str):
            return f"{UNROLLED}{code.co_name} cannot be rewritten: {wanted}"
        reason = flow.ask(note, *[Note(Kind.FOUND, code, line)] * is_exit)
        # To record all steps of a long loop would take most of the capture's time.
        if flow.run.snapshot.will_go_back() and not handlers.may_catch(frame):
            flow.start_again()
    return reason and UNROLLED + reason
