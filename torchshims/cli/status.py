"""Show this interpreter's torch, and what install() does with each shim here."""

from __future__ import annotations

import argparse
import json

import torchshims
from torchshims.cli import output


def configure(parser: argparse.ArgumentParser) -> None:
    output.add_json_flag(parser)


def run(options: argparse.Namespace) -> int:
    version, problem = None, None
    try:
        import torch

        version = str(torch.__version__)
    except Exception as error:
        problem = f"cannot be imported ({error})"
    torchshims.install()
    records = torchshims.status()
    if options.json:
        shims = [record._asdict() for record in records]
        print(json.dumps({"torchshims": torchshims.__version__, "torch": version, "shims": shims}, indent=2))
        return 0
    print(f"torchshims {torchshims.__version__}, torch {version or problem}\n")
    output.print_table(
        ["shim", "torch", "state", "fault"],
        [[record.name, record.versions, record.state, record.summary] for record in records],
    )
    for record in records:
        if record.state == "failed":
            print(f"{record.name} failed: {record.reason}")
    return 0
