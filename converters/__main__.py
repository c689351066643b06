"""Takes each idiom through each converter, and writes the table in docs/converters.md.

Exits with 1 if the shims make a conversion worse than it is on stock torch.
"""

import argparse
import os
import re
import sys
import warnings
from functools import partial
from pathlib import Path

from models import packages, processes

PAGE = Path(__file__).resolve().parent.parent / "docs" / "converters.md"
TABLE = re.compile(r"^\| Idiom \|.*\n(\|.*\n)*", re.MULTILINE)


def arguments():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "torchshims")
    parser = argparse.ArgumentParser(prog="python -m converters", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="take a few idioms, and leave the page alone")
    parser.add_argument("--only", default="", metavar="TEXT", help="pick tools or idioms by a part of their name")
    parser.add_argument("--jobs", type=int, default=2, help="how many tools at a time")
    parser.add_argument("--cache", type=Path, default=cache, help="where the converters are installed")
    return parser, parser.parse_args()


def marks(cells):
    return " ".join(cell.on_example + {"W": "*", "F": "!"}.get(cell.on_other, "") for cell in cells.values())


def table(columns, idioms):
    lines = [["Idiom", *columns], ["---"] * (len(columns) + 1)]
    for idiom in idioms:
        texts = (marks(column[idiom]).replace("*", "\\*").replace(" ", "&nbsp;") for column in columns.values())
        lines.append([idiom, *texts])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main():
    parser, options = arguments()
    warnings.simplefilter("ignore")
    for name in ("TORCHSHIMS_DISABLE", "TORCHSHIMS_GUARDS", "TORCHSHIMS_STATIC"):
        os.environ.pop(name, None)  # Each cell chooses for itself.
    os.environ.update(ORT_DISABLE_TELEMETRY="1", OMP_NUM_THREADS="1")
    sys.path.append(str(packages.install("converters", options.cache)))
    from converters import cells
    from converters.idioms import IDIOMS, QUICK
    from converters.tools import TOOLS

    tools = [name for name in TOOLS if options.only in name]
    idioms = [name for name in (QUICK if options.quick else IDIOMS) if tools or options.only in name]
    if not idioms or options.jobs < 1:
        parser.error("--only matches no tool and no idiom" if not idioms else "--jobs has to be at least 1")
    columns, faults = dict.fromkeys(tools or TOOLS), []
    jobs = {name: partial(cells.column, name, idioms) for name in columns}
    for name, child, seconds in processes.side_by_side(jobs, options.jobs):
        column = columns[name] = child.result()
        print(
            f"{name} ({seconds:.0f} s)", *(f"  {marks(column[each]):14}{each}" for each in idioms), sep="\n", flush=True
        )
        faults += [f"{name}, {each}, {fault}" for each in idioms for fault in cells.faults(name, each, column[each])]
        if len(idioms) > 1 and not any(each["stock"].on_example == cells.RIGHT for each in column.values()):
            faults.append(f"{name} converts nothing, even from stock torch: {column[idioms[0]]['stock'].why}")
    if not options.quick and not options.only:
        page = TABLE.sub(lambda _: table(columns, idioms), PAGE.read_text(encoding="utf-8"))
        PAGE.write_text(page, encoding="utf-8")
    print(*faults, f"{len(faults)} faults", sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
