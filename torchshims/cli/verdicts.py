"""What `doctor` concludes about a shim. The values are those of its JSON."""

from __future__ import annotations

import enum

from torchshims.cli.probes import FAULT, UNAVAILABLE
from torchshims.core.shim import State


class Verdict(str, enum.Enum):
    REPAIRED = "repaired"
    NOT_NEEDED = "not-needed"
    GATE_TOO_WIDE = "gate-too-wide"
    CANNOT_RUN = "cannot-run"
    OFF = "off"  # of the guards
    DISABLED = "disabled"
    REPAIR_FAILED = "repair-failed"
    OUTSIDE_RANGE = "outside-range"


PROBLEMS = {Verdict.DISABLED, Verdict.REPAIR_FAILED, Verdict.OUTSIDE_RANGE}
LABELS = {
    Verdict.REPAIRED: "Repaired",
    Verdict.NOT_NEEDED: "Not needed",
    Verdict.GATE_TOO_WIDE: "No fault here: the range is wider than needed",
    Verdict.CANNOT_RUN: "The probe cannot run here",
    Verdict.OFF: "Off: turned off by TORCHSHIMS_GUARDS",
    Verdict.DISABLED: "NOT REPAIRED: turned off by TORCHSHIMS_DISABLE",
    Verdict.REPAIR_FAILED: "REPAIR FAILED",
    Verdict.OUTSIDE_RANGE: "FAULT OUTSIDE THE SHIM'S RANGE",
}


def verdict(state: str, stock: str, shimmed: str) -> Verdict:
    """From the shim's state, and its probe's results without and with shims."""
    if State(state) is State.NOT_NEEDED and stock == FAULT:
        return Verdict.OUTSIDE_RANGE
    if State(state) is State.DISABLED and shimmed == FAULT:
        return Verdict.DISABLED
    if State(state) is State.FAILED or shimmed == FAULT:
        return Verdict.REPAIR_FAILED
    if UNAVAILABLE in (stock, shimmed):
        return Verdict.CANNOT_RUN
    if stock == FAULT:
        return Verdict.OFF if State(state) is State.OFF else Verdict.REPAIRED
    return Verdict.GATE_TOO_WIDE if State(state) is State.APPLIED else Verdict.NOT_NEEDED
