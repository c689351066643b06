"""Reproduce each fault on this torch, without and with shims.

Exits with 1 if a fault is left unrepaired, or if stock torch has one outside its shim's range.
The guards are tried too, and it is no failure if TORCHSHIMS_GUARDS has turned them off.
"""

from __future__ import annotations

import argparse
import json
from typing import NamedTuple, Sequence

import torchshims
from torchshims.cli import children, output
from torchshims.cli.probes import Outcome
from torchshims.cli.verdicts import LABELS, PROBLEMS, Verdict, verdict
from torchshims.core.shim import State
from torchshims.shims.table import with_guards


class Row(NamedTuple):
    """One entry of `shims` in the JSON."""

    name: str
    summary: str
    versions: str
    state: str
    reason: str
    stock: Outcome
    shimmed: Outcome
    verdict: Verdict


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="list every shim, and not only the problems")
    output.add_json_flag(parser)


def run(options: argparse.Namespace) -> int:
    output.progress(f"Running {len(with_guards())} probes, without and with shims")
    stock, shimmed = children.stock_and_shimmed()
    rows = []
    for name, shim in with_guards().items():
        state, reason = shimmed.states[name]
        before, after = stock.outcomes[name], shimmed.outcomes[name]
        found = verdict(state, before["result"], after["result"])
        rows.append(Row(name, shim.summary, shim.versions, state, reason, before, after, found))
    ok = not any(row.verdict in PROBLEMS for row in rows)
    if options.json:
        report = {"torchshims": torchshims.__version__, "torch": stock.torch, "ok": ok}
        *shims, guards = (row._asdict() for row in rows)
        print(json.dumps({**report, "guards": guards, "shims": shims}, indent=2))
    else:
        versions = f"torch {stock.torch}, torchshims {torchshims.__version__}"
        print(output.wrapped(f"{'OK' if ok else 'NOT OK'} on {versions}: {_counts(rows)}."))
        _print([row for row in rows if options.all or row.verdict in PROBLEMS])
        if not options.all:
            untried = any(row.verdict is Verdict.CANNOT_RUN for row in rows)
            print(f"\n`torchshims doctor --all` lists every shim{', and why some could not be tried' * untried}.")
    return 0 if ok else 1


def _counts(rows: Sequence[Row]) -> str:
    """A probe that could not run is counted too, so that OK does not claim more than was tried."""
    verdicts = [row.verdict for row in rows]
    counts = {
        "not repaired": sum(each in PROBLEMS for each in verdicts),
        "repaired": verdicts.count(Verdict.REPAIRED),
        "not needed": verdicts.count(Verdict.NOT_NEEDED) + verdicts.count(Verdict.GATE_TOO_WIDE),
        "could not be tried": verdicts.count(Verdict.CANNOT_RUN),
        "turned off": verdicts.count(Verdict.OFF),
    }
    return ", ".join(f"{count} {what}" for what, count in counts.items() if count)


def _print(rows: Sequence[Row]) -> None:
    """The problems come last, where they are still on the screen."""
    groups: dict[tuple[Verdict, str, str], list[list[str]]] = {}
    for row in sorted(rows, key=lambda row: (list(Verdict).index(row.verdict), row.name)):
        lines = groups.setdefault((row.verdict, row.stock["result"], row.shimmed["result"]), [])
        lines.append([row.name, row.summary])
        if row.state == State.FAILED.value:
            lines.append(["", f"({row.reason})"])
        elif row.verdict in PROBLEMS or row.verdict is Verdict.CANNOT_RUN:
            lines.append(["", f"({row.shimmed['detail'] or row.stock['detail']})"])
    for (found, stock, shimmed), lines in groups.items():
        output.print_group(f"{LABELS[found]} (stock: {stock}, shimmed: {shimmed})", lines)
