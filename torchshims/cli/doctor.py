"""Reproduce each fault on this torch, without and with shims.

Exits with 1 if a fault is left unrepaired, or if stock torch has one outside its shim's range.
The guards are tried too, and it is no failure that they are off.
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
        print(f"\ntorchshims {torchshims.__version__}, torch {stock.torch}\n")
        _print(rows)
    return 0 if ok else 1


def _print(rows: Sequence[Row]) -> None:
    output.print_table(
        ["shim", "fault", "stock", "shimmed", "verdict"],
        [[row.name, row.summary, row.stock["result"], row.shimmed["result"], LABELS[row.verdict]] for row in rows],
    )
    print()
    for row in rows:
        if row.state == State.FAILED.value:
            print(f"{row.name}: {row.reason}")
        elif row.verdict in PROBLEMS or row.verdict is Verdict.CANNOT_RUN:
            print(f"{row.name}: {row.shimmed['detail'] or row.stock['detail']}")
    verdicts = [row.verdict for row in rows]
    print(f"{verdicts.count(Verdict.REPAIRED)} repaired, {sum(v in PROBLEMS for v in verdicts)} not repaired")
