"""Runs every probe in child processes, and goes on in a new one after a probe that crashes or hangs."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from torchshims.cli import output, probes
from torchshims.cli.progress import Progress
from torchshims.shims.table import with_guards

# The child gets our sys.path, so that it sees the same torch and the same torchshims.
_CHILD = (
    "import sys; sys.path[:] = sys.argv[3:]; from torchshims.cli import probes; "
    "probes.main(sys.argv[1], sys.argv[2].split())"
)


@dataclass
class Findings:
    """What the children of one mode said, by shim name."""

    mode: str
    progress: Progress
    torch: str = ""
    states: dict[str, tuple[str, str]] = field(default_factory=dict)  # state and reason
    outcomes: dict[str, probes.Outcome] = field(default_factory=dict)

    def pending(self) -> list[str]:
        return [name for name in with_guards() if name not in self.outcomes]

    def add_next(self, outcome: probes.Outcome) -> None:
        self.outcomes[self.pending()[0]] = outcome
        self.progress.step()


def stock_and_shimmed() -> tuple[Findings, Findings]:
    progress, stop = Progress(2 * len(with_guards())), threading.Event()
    both = Findings(probes.STOCK, progress), Findings(probes.SHIMMED, progress)

    def complete(findings: Findings) -> None:
        while findings.pending() and not stop.is_set():
            death = _run_child(findings)
            # Ctrl-C can end a child a moment before the main thread has heard of it.
            if findings.pending() and not stop.wait(1):
                progress.note(f"{findings.mode} {findings.pending()[0]}: {death}")
                findings.add_next({"result": probes.FAULT, "detail": death})

    with ThreadPoolExecutor(2) as pool:
        try:
            list(pool.map(complete, both))
        finally:
            stop.set()  # Ctrl-C ends the children too, and that is no reason to start new ones
            progress.clear()
    return both


def _run_child(findings: Findings) -> str:
    """Add what one child finds. Returns how it ended, which is the story of its last probe if any are left."""
    command = [sys.executable, "-c", _CHILD, findings.mode, " ".join(findings.pending()), *sys.path]
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors) as child:
            # Start-up code of the user's may print too, so our lines are marked.
            lines = (line.rpartition(b"\0") for line in child.stdout or ())
            messages = (json.loads(text) for _, mark, text in lines if mark)
            setup = next(messages, None)
            heard = time.monotonic()
            for outcome in messages:
                heard = time.monotonic()
                findings.add_next(outcome)
        if setup is None:
            errors.seek(0)
            last_line = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise output.UsageError(f"{sys.executable} cannot import torch: {last_line}")
    findings.torch, findings.states = setup["torch"], setup["states"]
    # The watchdog exits with 1. Our clock may have started a moment after its own.
    if child.returncode == 1 and time.monotonic() - heard > probes.SECONDS_PER_PROBE / 2:
        return f"the probe did not end within {probes.SECONDS_PER_PROBE} seconds"
    return f"the probe died with exit status {child.returncode}"
