"""Show this interpreter's torch, and what install() does with each shim here."""

from __future__ import annotations

import argparse
import json
import os
import sys
from typing import NamedTuple, Sequence

import torchshims
from torchshims import guards
from torchshims.cli import environment, output
from torchshims.cli.run import STARTUP
from torchshims.core import registry
from torchshims.core.shim import State, Status
from torchshims.shims.table import SHIMS


class Activation(NamedTuple):
    active: bool
    file: str | None


def configure(parser: argparse.ArgumentParser) -> None:
    output.add_json_flag(parser)


def _activation() -> Activation:
    """Whether this very interpreter started with shims on. No command imports `auto` itself."""
    if "torchshims.auto" not in sys.modules:
        return Activation(False, None)
    bundled = os.path.join(STARTUP, "sitecustomize.py") if STARTUP in os.environ.get("PYTHONPATH", "") else None
    own = getattr(sys.modules.get("sitecustomize"), "__file__", None)
    marked = environment.marked_files()
    return Activation(True, str(marked[-1]) if marked else bundled or own)


def guards_status() -> Status:
    shim, reason = guards.SHIM, "turned off by TORCHSHIMS_GUARDS"
    off = Status(shim.name, shim.summary, shim.versions, State.OFF.value, reason)
    return next((record for record in torchshims.status() if record.name == shim.name), off)


def run(options: argparse.Namespace) -> int:
    activation = _activation()
    version, problem = None, None
    try:
        import torch

        version = str(torch.__version__)
    except Exception as error:
        problem = f"cannot be imported ({error})"
    torchshims.install()
    registry.stop_waiting(SHIMS.values())
    records = [record for record in torchshims.status() if record.name in SHIMS]
    guarding = guards_status()
    if options.json:
        report = {"torchshims": torchshims.__version__, "torch": version, "activation": activation._asdict()}
        shims = [record._asdict() for record in records]
        print(json.dumps({**report, "guards": guarding._asdict(), "shims": shims}, indent=2))
        return 0
    print(output.wrapped(f"torchshims {torchshims.__version__}, torch {version or problem}"))
    is_on = guarding.state == State.APPLIED.value
    print(output.wrapped("Guards are on" if is_on else f"Guards are off: {guarding.reason}"))
    if activation.active:
        print(output.wrapped(f"Activation is on, through {activation.file or 'start-up code of your own'}"))
    else:
        print("Activation is off. The table shows what install() does here.")
    _print(records)
    return 0


def _print(records: Sequence[Status]) -> None:
    for state in State:  # `failed` comes last, where it is still on the screen
        group = sorted(record for record in records if record.state == state.value)
        rows = []
        for record in group:
            rows.append([record.name, record.versions, record.summary])
            if state is State.FAILED:
                rows.append(["", "", f"({record.reason})"])
        if group:
            output.print_group(f"{state.value} ({len(group)}), with each shim's torch releases and fault", rows)
