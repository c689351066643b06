"""Runs the tests on every torch release in tox.ini, JOBS at a time, and writes each one's column in docs/releases.md.

A bare `tox` runs the same tests, but keeps all its environments: up to 6 GB for each torch 2.x.
Name environments as arguments to run only those.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE, LOGS = ROOT / "docs" / "releases.md", ROOT / "build" / "matrix"
TOX = [sys.executable, "-m", "tox"]
MARKS = {"repaired": "●", "off": "●", "not-needed": "·", "cannot-run": "?", "gate-too-wide": "○"}


def build_wheel(folder):
    """Once for all, as builds at the same time would share their scratch files in the checkout."""
    subprocess.check_call([sys.executable, "-m", "uv", "build", "--quiet", "--out-dir", folder], cwd=ROOT)
    return next(Path(folder).glob("*.whl"))


def run(environment, wheel):
    """Whether it passes, a line or more that say so, and doctor's report if the tests got that far."""
    start, log = time.monotonic(), LOGS / f"{environment}.log"
    with tempfile.TemporaryDirectory() as folder, log.open("w") as file:
        command = [*TOX, "run", "--workdir", folder, "--installpkg", str(wheel), "-e", environment]
        saved = Path(folder, "doctor.json")
        variables = dict(os.environ, DOCTOR_REPORT=str(saved))
        passes = subprocess.call(command, cwd=ROOT, env=variables, stdout=file, stderr=subprocess.STDOUT) == 0
        report = json.loads(saved.read_text()) if saved.exists() else None
    text = log.read_text(encoding="utf-8", errors="replace")
    tally = re.findall(r"^(\d+ (?:passed|failed).*) in [\d.]+s", text, re.MULTILINE)[-1:]
    line = ", ".join([f"{environment}: {'ok' if passes else 'FAILED'}", f"{time.monotonic() - start:.0f} s", *tally])
    details = [] if passes else [*re.findall(r"^(?:FAILED|ERROR|Fatal) .*", text, re.MULTILINE), f"See {log}"]
    return passes, "\n    ".join([line, *details]), report


def failures(environments):
    failed = []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(int(os.environ.get("JOBS", 2))) as pool:
        wheel = build_wheel(folder)
        runs = {pool.submit(run, environment, wheel): environment for environment in environments}
        try:
            for done in as_completed(runs):
                passes, words, report = done.result()
                print(words, flush=True)
                if report:
                    PAGE.write_text(with_column(PAGE.read_text(encoding="utf-8"), report), encoding="utf-8")
                failed += [] if passes else [runs[done]]
        finally:  # or Ctrl-C would end only the ones that have started
            for each in runs:
                each.cancel()
    return failed


def with_column(page, report):
    """The page with this release's column replaced. The rows are the report's, so other columns can have gaps."""
    head, start, rest = page.partition("| Shim |")
    header, _, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in (start + rest).splitlines())
    marks = {name: dict(zip(header[1:], cells)) for name, *cells in body}
    release = re.match(r"\d+\.\d+", report["torch"])[0]
    releases = sorted({*header[1:], release}, key=lambda each: tuple(map(int, each.split("."))))
    lines = ["| Shim | " + " | ".join(releases) + " |", "|---" * (len(releases) + 1) + "|"]
    for row in (*report["shims"], report["guards"]):
        cells = {**marks.get(row["name"], {}), release: mark(row)}
        lines.append(f"| {row['name']} | " + " | ".join(cells.get(each, "") for each in releases) + " |")
    return head + "\n".join(lines) + "\n"


def mark(row):
    if row["verdict"] == "cannot-run" and row["state"] in ("not-needed", "off"):
        return "–"
    return MARKS.get(row["verdict"], "✗")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        listing = [*TOX, "list", "--workdir", scratch, "-d", "--no-desc"]
        every = subprocess.check_output(listing, cwd=ROOT, text=True).split()
    LOGS.mkdir(parents=True, exist_ok=True)
    failed = failures(sys.argv[1:] or every)
    if failed:
        sys.exit("FAILED: " + " ".join(failed))


if __name__ == "__main__":
    main()
