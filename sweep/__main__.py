"""Prints each op that is not right, and exits with 1 if one is silently wrong. --table also writes the docs."""

import argparse
import collections
import re
import sys
from pathlib import Path

import torch

from sweep import judge, running

PAGE = Path(__file__).resolve().parent.parent / "docs" / "shims" / "onnx.md"
# The default exporter takes ten times as long for a sample.
ROWS = {"TorchScript-based": ("onnx", 4), "default": ("onnx-dynamo", 2)}


def parser():
    parser = argparse.ArgumentParser("python -m sweep", description=__doc__)
    parser.add_argument("--exporter", choices=judge.EXPORTERS, default="onnx")
    parser.add_argument("--samples", type=int, default=4, help="for each op")
    parser.add_argument("--only", default="", help="a pattern for the names of the ops")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--opset", type=int)
    parser.add_argument("--dynamic", action="store_true", help="make every axis dynamic, and try other shapes too")
    parser.add_argument("--stock", action="store_true", help="leave the shims out")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--table", action="store_true")
    return parser


def tally(found):
    counts = collections.Counter(verdict for verdict, _ in found.values())
    return f"{counts[judge.RIGHT]} right, {counts[judge.LOUD]} loud, {counts[judge.WRONG]} wrong"


def write_table(options):
    found, release = {}, torch.__version__.partition("+")[0]
    for title, (options.exporter, options.samples) in ROWS.items():
        found[title] = running.verdicts(options)
    lines = [f"| Exporter, on torch {release} | Samples of each op | Ops |", "|---|---|---|"]
    lines += [f"| {title} | {ROWS[title][1]} | {tally(each)} |" for title, each in found.items()]
    for title, each in found.items():
        loud = ", ".join(f"`{name}`" for name, (verdict, _) in each.items() if verdict == judge.LOUD)
        lines += ["", f"Loud in the {title} exporter, on one sample or more: {loud}."]
    place = r"(?s)(?<=<!-- sweep -->\n).*(?=\n<!-- end of sweep -->)"
    PAGE.write_text(re.sub(place, "\n".join(lines), PAGE.read_text("utf-8")), "utf-8")
    return {f"{name} ({title})": verdict for title, each in found.items() for name, verdict in each.items()}


def main():
    options = parser().parse_args()
    found = write_table(options) if options.table else running.verdicts(options)
    for wanted in judge.LOUD, judge.WRONG:
        for name, (verdict, cause) in found.items():
            if verdict == wanted:
                print(f"{verdict} {name}: {cause}")
    print(tally(found))
    return int(judge.WRONG in (verdict for verdict, _ in found.values()))


if __name__ == "__main__":
    sys.exit(main())
