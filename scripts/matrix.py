"""Runs the tests on every torch release in tox.ini, and rewrites the table in docs/releases.md.

A bare `tox` runs the same tests, but keeps all its environments: up to 6 GB for each torch 2.x.
Name environments as arguments to run only those. The table is then written once all have reported.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE, REPORTS = ROOT / "docs" / "releases.md", ROOT / "build" / "doctor"
TOX = [sys.executable, "-m", "tox"]
MARKS = {"repaired": "●", "not-needed": "·", "cannot-run": "?", "gate-too-wide": "○"}


def passes(environment):
    with tempfile.TemporaryDirectory() as folder:
        command = [*TOX, "--workdir", folder, "-e", environment]
        return subprocess.call(command, cwd=ROOT, env=dict(os.environ, DOCTOR_REPORTS=str(REPORTS))) == 0


def table(reports):
    by_release = {tuple(map(int, re.findall(r"\d+", report["torch"])[:2])): report for report in reports}
    releases = sorted(by_release)
    lines = ["| Shim | " + " | ".join(f"{major}.{minor}" for major, minor in releases) + " |"]
    lines.append("|---" * (len(releases) + 1) + "|")
    for rows in zip(*(by_release[release]["shims"] for release in releases)):
        lines.append(f"| {rows[0]['name']} | " + " | ".join(map(mark, rows)) + " |")
    return "\n".join(lines) + "\n"


def mark(row):
    if (row["verdict"], row["state"]) == ("cannot-run", "not-needed"):
        return "–"
    return MARKS.get(row["verdict"], "✗")


def main():
    every = subprocess.check_output([*TOX, "list", "-d", "--no-desc"], cwd=ROOT, text=True).split()
    REPORTS.mkdir(parents=True, exist_ok=True)
    failed = [environment for environment in sys.argv[1:] or every if not passes(environment)]
    reports = [json.loads(path.read_text()) for path in REPORTS.glob("*.json")]
    if len(reports) == len(every):
        head = PAGE.read_text(encoding="utf-8").partition("| Shim |")[0]
        PAGE.write_text(head + table(reports), encoding="utf-8")
    if failed:
        sys.exit("FAILED: " + " ".join(failed))


if __name__ == "__main__":
    main()
