"""Runs the tests on every torch release in tox.ini, JOBS at a time, and rewrites the table in docs/releases.md.

A bare `tox` runs the same tests, but keeps all its environments: up to 6 GB for each torch 2.x.
Name environments as arguments to run only those. The table is then written once all have reported.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE, REPORTS, LOGS = ROOT / "docs" / "releases.md", ROOT / "build" / "doctor", ROOT / "build" / "matrix"
TOX = [sys.executable, "-m", "tox"]
MARKS = {"repaired": "●", "off": "●", "not-needed": "·", "cannot-run": "?", "gate-too-wide": "○"}


def build_wheel(folder):
    """Once for all, as builds at the same time would share their scratch files in the checkout."""
    subprocess.check_call([sys.executable, "-m", "uv", "build", "--quiet", "--out-dir", folder], cwd=ROOT)
    return next(Path(folder).glob("*.whl"))


def run(environment, wheel):
    """Whether it passes, and a line or more that say so."""
    start, log = time.monotonic(), LOGS / f"{environment}.log"
    with tempfile.TemporaryDirectory() as folder, log.open("w") as file:
        command = [*TOX, "run", "--workdir", folder, "--installpkg", str(wheel), "-e", environment]
        variables = dict(os.environ, DOCTOR_REPORTS=str(REPORTS))
        passes = subprocess.call(command, cwd=ROOT, env=variables, stdout=file, stderr=subprocess.STDOUT) == 0
    text = log.read_text(encoding="utf-8", errors="replace")
    tally = re.findall(r"^(\d+ (?:passed|failed).*) in [\d.]+s", text, re.MULTILINE)[-1:]
    line = ", ".join([f"{environment}: {'ok' if passes else 'FAILED'}", f"{time.monotonic() - start:.0f} s", *tally])
    details = [] if passes else [*re.findall(r"^(?:FAILED|ERROR|Fatal) .*", text, re.MULTILINE), f"See {log}"]
    return passes, "\n    ".join([line, *details])


def failures(environments):
    failed = []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(int(os.environ.get("JOBS", 2))) as pool:
        wheel = build_wheel(folder)
        runs = {pool.submit(run, environment, wheel): environment for environment in environments}
        try:
            for done in as_completed(runs):
                passes, words = done.result()
                print(words, flush=True)
                failed += [] if passes else [runs[done]]
        finally:  # or Ctrl-C would end only the ones that have started
            for each in runs:
                each.cancel()
    return failed


def table(reports):
    by_release = {tuple(map(int, re.findall(r"\d+", report["torch"])[:2])): report for report in reports}
    releases = sorted(by_release)
    lines = ["| Shim | " + " | ".join(f"{major}.{minor}" for major, minor in releases) + " |"]
    lines.append("|---" * (len(releases) + 1) + "|")
    for rows in zip(*(rows_of(by_release[release]) for release in releases)):
        lines.append(f"| {rows[0]['name']} | " + " | ".join(map(mark, rows)) + " |")
    return "\n".join(lines) + "\n"


def rows_of(report):
    return [*report["shims"], report["guards"]]


def mark(row):
    if row["verdict"] == "cannot-run" and row["state"] in ("not-needed", "off"):
        return "–"
    return MARKS.get(row["verdict"], "✗")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        listing = [*TOX, "list", "--workdir", scratch, "-d", "--no-desc"]
        every = subprocess.check_output(listing, cwd=ROOT, text=True).split()
    if not sys.argv[1:]:
        shutil.rmtree(REPORTS, ignore_errors=True)
    for folder in REPORTS, LOGS:
        folder.mkdir(parents=True, exist_ok=True)
    failed = failures(sys.argv[1:] or every)
    reports = [json.loads(path.read_text()) for path in REPORTS.glob("*.json")]
    if len(reports) != len(every):
        print(f"The table stays as it is: {len(reports)} of {len(every)} releases have reported.")
    elif len({tuple(row["name"] for row in report["shims"]) for report in reports}) > 1:
        print("The table stays as it is: some reports are from before the shims changed.")
    else:
        head = PAGE.read_text(encoding="utf-8").partition("| Shim |")[0]
        PAGE.write_text(head + table(reports), encoding="utf-8")
    if failed:
        sys.exit("FAILED: " + " ".join(failed))


if __name__ == "__main__":
    main()
