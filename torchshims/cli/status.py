"""Show this interpreter's torch, and what install() does with each shim here."""

from __future__ import annotations

import argparse
import json
import os
import sys
from typing import NamedTuple

import torchshims
from torchshims.cli import environment, output
from torchshims.cli.run import STARTUP
from torchshims.core import registry
from torchshims.core.shim import State, Status
from torchshims.shims import guards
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
    shim, reason = guards.SHIM, "TORCHSHIMS_GUARDS=1 or install(guards=True) turns them on"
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
        print(
            json.dumps(
                {**report, "guards": guarding._asdict(), "shims": [record._asdict() for record in records]}, indent=2
            )
        )
        return 0
    print(f"torchshims {torchshims.__version__}, torch {version or problem}")
    is_on = guarding.state == State.APPLIED.value
    print("Guards are on" if is_on else f"Guards are off: {guarding.reason}")
    if activation.active:
        print(f"Activation is on, through {activation.file or 'start-up code of your own'}\n")
    else:
        print("Activation is off. The table shows what install() does here.\n")
    output.print_table(
        ["shim", "torch", "state", "fault"],
        [[record.name, record.versions, record.state, record.summary] for record in records],
    )
    for record in records:
        if record.state == State.FAILED.value:
            print(f"{record.name} failed: {record.reason}")
    return 0
