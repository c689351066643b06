"""Writes the results as Markdown. The prose is in template.md."""

import re
from importlib import import_module
from pathlib import Path

from models import errors, findings, judge, measure, packages, peer, processes, routes

MODES = ("stock", "peer", "default")
MARKS = {judge.RIGHT: "ok", judge.REFUSES: "R", judge.FAILS: "F", judge.WRONG: "W"}
KEY = "Each route: stock, [peer,] default. R refuses, F fails, T ran out of time, W is silently wrong."


def mark(cell):
    return "T" if cell["why"].startswith(processes.TOO_SLOW) else MARKS[cell["verdict"]]


def marks(cells):
    return " ".join(("[{}]" if mode == "peer" else "{}").format(mark(cell)) for mode, cell in cells.items())


def progress(row):
    return " | ".join(f"{route}: {marks(cells)}" for route, cells in row["cells"].items())


def table(head, lines):
    lines = [head, ["---"] * len(head), *lines]
    return "\n".join("| " + " | ".join(text.replace("|", "\\|") for text in line) + " |" for line in lines)


def headline(rows):
    def count(route, mode):
        found = findings.verdicts(rows, route, mode)
        return f"{found.count(judge.RIGHT)} right, {found.count(judge.WRONG)} wrong" if found else "-"

    lines = [[route, *(count(route, mode) for mode in MODES)] for route in routes.ROUTES]
    return table([f"Of {len(rows)} models", *MODES], lines)


def listed(found):
    by_model = {}
    for row, route in found:
        by_model.setdefault(f"{row['package'].split()[0]} {row['title']}", []).append(route)
    return "; ".join(f"{model} ({', '.join(chosen)})" for model, chosen in by_model.items())


def counted(found):
    return f"**{len(found)}**" + (f": {listed(found)}" if found else "")


def readable(why):
    guard = re.fullmatch(errors.GUARD + r"at (\S+)(?: \((.*)\))? the capture assumed (.*)", why, re.DOTALL)
    if not guard:
        return "`{}`".format(why.replace("`", "'"))
    place, code, assumed = guard.groups()
    return place + (f" `{code}`" if code else "") + f" assumes {assumed}"


def causes(row):
    """One line for each cause, with the routes that share it."""
    found = {}
    for route, cells in row["cells"].items():
        found.setdefault(cells["default"]["why"], []).append(route)
    return [f"*{', '.join(chosen)}:* {readable(why)}" for why, chosen in found.items() if why]


def line(row):
    return [
        row["title"],
        row["package"],
        *(marks(cells).replace("W", "**W**").replace(" ", "&nbsp;") for cells in row["cells"].values()),
        ", ".join(findings.acted(row)),
        "<br>".join(causes(row)),
    ]


def render(rows, obstacle=None):
    """`obstacle` is why the peer could not be run."""
    tools = ("torch", "onnx", "onnxscript", "onnxruntime")
    head = ["Model", "Package", *routes.ROUTES, "Shims that acted", "Cause"]
    seen, unseen = ([row for row in rows if row["unseen"] == wanted] for wanted in (False, True))
    template = (Path(__file__).parent / "template.md").read_text(encoding="utf-8")
    return template.format(
        count=len(rows),
        captures=len(rows) * len(routes.ROUTES),
        versions=", ".join(f"{name} {import_module(name).__version__}" for name in tools),
        peer=f"{peer.NAME} {packages.pins('peer')[peer.NAME]}",
        obstacle=f"\n  **It could not be imported in this run:** {readable(obstacle)}." if obstacle else "",
        opset=routes.OPSET,
        tolerance=judge.TOLERANCE,
        seconds=measure.SECONDS,
        headline=headline(seen),
        unseen_headline=headline(unseen),
        made_worse=counted(findings.made_worse(rows)),
        made_silent=counted(findings.made_silent(rows)),
        table=table(head, map(line, seen)),
        unseen_table=table(head, map(line, unseen)),
    )
