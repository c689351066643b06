"""Reproduce each fault on this torch, without and with shims.

Exits with 1 if a fault is left unrepaired, or if stock torch has one outside its shim's range.
"""

from __future__ import annotations

import argparse
import json
from typing import Any

import torchshims
from torchshims.cli import children, output
from torchshims.shims import SHIMS

VERDICTS = {
    "repaired": "repaired",
    "not-needed": "not needed",
    "gate-too-wide": "no fault here: the range is wider than needed",
    "cannot-run": "the probe cannot run here",
    "disabled": "NOT REPAIRED: turned off by TORCHSHIMS_DISABLE",
    "repair-failed": "REPAIR FAILED",
    "outside-range": "FAULT OUTSIDE THE SHIM'S RANGE",
}
PROBLEMS = {"disabled", "repair-failed", "outside-range"}


def configure(parser: argparse.ArgumentParser) -> None:
    output.add_json_flag(parser)


def run(options: argparse.Namespace) -> int:
    output.progress(f"Running {len(SHIMS)} probes, without and with shims")
    stock, shimmed = children.stock_and_shimmed()
    rows = []
    for name, shim in SHIMS.items():
        state, reason = shimmed.states[name]
        rows.append(
            {
                "name": name,
                "summary": shim.summary,
                "versions": shim.versions,
                "state": state,
                "reason": reason,
                "stock": stock.outcomes[name],
                "shimmed": shimmed.outcomes[name],
                "verdict": verdict(state, stock.outcomes[name]["result"], shimmed.outcomes[name]["result"]),
            }
        )
    ok = not any(row["verdict"] in PROBLEMS for row in rows)
    report = {"torchshims": torchshims.__version__, "torch": stock.torch, "ok": ok, "shims": rows}
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    return 0 if ok else 1


def verdict(state: str, stock: str, shimmed: str) -> str:
    if state == "not-needed" and stock == "fault":
        return "outside-range"
    if state == "disabled" and shimmed == "fault":
        return "disabled"
    if state == "failed" or shimmed == "fault":
        return "repair-failed"
    if "unavailable" in (stock, shimmed):
        return "cannot-run"
    if stock == "fault":
        return "repaired"
    return "gate-too-wide" if state == "applied" else "not-needed"


def _print(report: dict[str, Any]) -> None:
    rows = report["shims"]
    print(f"\ntorchshims {report['torchshims']}, torch {report['torch']}\n")
    output.print_table(
        ["shim", "fault", "stock", "shimmed", "verdict"],
        [
            [row["name"], row["summary"], row["stock"]["result"], row["shimmed"]["result"], VERDICTS[row["verdict"]]]
            for row in rows
        ],
    )
    print()
    for row in rows:
        if row["state"] == "failed":
            print(f"{row['name']}: {row['reason']}")
        elif row["verdict"] in PROBLEMS or row["verdict"] == "cannot-run":
            print(f"{row['name']}: {row['shimmed']['detail'] or row['stock']['detail']}")
    verdicts = [row["verdict"] for row in rows]
    print(f"{verdicts.count('repaired')} repaired, {sum(v in PROBLEMS for v in verdicts)} not repaired")
