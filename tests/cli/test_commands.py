import json
import os
import sys
from pathlib import Path

import pytest
import torch

import torchshims
from tests.support import ROOT, run
from torchshims.cli import children, main, verdicts
from torchshims.cli.progress import Progress
from torchshims.shims.table import SHIMS, with_guards

# One test runs every probe. Every process of the other starts with this shorter table.
TWO_SHIMS = """
from torchshims.shims.table import SHIMS
for name in set(SHIMS) - {"pad-length", "size-tensor"}:
    del SHIMS[name]
"""


def command(*arguments, **variables):
    return run(sys.executable, "-m", "torchshims", *arguments, **variables)


def test_status(capsys):
    assert main(["status", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["torch"] == str(torch.__version__)
    assert [*report["shims"], report["guards"]] == [record._asdict() for record in torchshims.status()]
    assert main(["status"]) == 0
    table = capsys.readouterr().out
    assert all(name in table for name in SHIMS) and "applied" in table


def test_doctor_is_green():
    done = command("doctor", "--json")
    report = json.loads(done.stdout)
    if os.environ.get("DOCTOR_REPORT"):  # `make matrix` writes this release's column in the docs from it
        Path(os.environ["DOCTOR_REPORT"]).write_text(done.stdout)
    assert done.returncode == 0 and report["ok"], done.stdout
    assert {row["name"]: row["verdict"] for row in report["shims"]}["pad-length"] == "repaired"
    assert list(report["shims"][0]) == "name summary versions state reason stock shimmed verdict".split()
    assert report["guards"]["verdict"] == "repaired"
    assert done.stderr.splitlines()[-1] == "  100%" and len(done.stderr.splitlines()) < 10


def test_doctor_is_red_while_a_fault_remains(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(TWO_SHIMS)
    done = command(
        "doctor", TORCHSHIMS_DISABLE="size-tensor", TORCHSHIMS_GUARDS="0", PYTHONPATH=f"{tmp_path}{os.pathsep}{ROOT}"
    )
    assert done.returncode == 1 and "NOT REPAIRED" in done.stdout and "differ from eager" in done.stdout
    assert done.stdout.startswith("NOT OK") and "size-tensor" in done.stdout and "pad-length" not in done.stdout
    assert max(map(len, (done.stdout + done.stderr).splitlines())) <= 80


@pytest.mark.parametrize(
    "result, status, verdict, counts",
    [
        ("ok", 0, "OK", "{all} repaired."),
        ("unavailable", 0, "OK", "{others} repaired, 1 could not be tried."),
        ("fault", 1, "NOT OK", "1 not repaired, {others} repaired."),
    ],
)
def test_doctor_leads_with_its_verdict(result, status, verdict, counts, capsys, monkeypatch):
    names = list(with_guards())
    stock, shimmed = (children.Findings(mode, Progress(1), "9.9") for mode in "ab")
    for name in names:
        shimmed.states[name] = "applied", ""
        stock.outcomes[name] = {"result": "fault", "detail": ""}
        shimmed.outcomes[name] = {"result": result if name == "pad-length" else "ok", "detail": ""}
    monkeypatch.setattr(children, "stock_and_shimmed", lambda: (stock, shimmed))
    counts = counts.format(all=len(names), others=len(names) - 1)
    for flags, listed in ([], {"pad-length"} if status else set()), (["--all"], set(names)):
        assert main(["doctor", *flags]) == status
        first, _, rest = capsys.readouterr().out.partition("\n\n")
        assert " ".join(first.split()) == f"{verdict} on torch 9.9, torchshims {torchshims.__version__}: {counts}"
        assert {name for name in names if f"\n  {name} " in rest} == listed


@pytest.mark.parametrize(
    "state, stock, shimmed, verdict",
    [
        ("applied", "fault", "fault", "repair-failed"),
        ("failed", "ok", "ok", "repair-failed"),
        ("not-needed", "ok", "fault", "repair-failed"),
        ("not-needed", "fault", "fault", "outside-range"),
        ("off", "fault", "ok", "off"),
        ("off", "fault", "fault", "repair-failed"),
        ("applied", "ok", "ok", "gate-too-wide"),
        ("applied", "unavailable", "unavailable", "cannot-run"),
    ],
)
def test_verdicts(state, stock, shimmed, verdict):
    assert verdicts.verdict(state, stock, shimmed) is verdicts.Verdict(verdict)


def test_without_torch():
    status, doctored = (run(sys.executable, "-S", "-m", "torchshims", name) for name in ("status", "doctor"))
    assert status.returncode == 0 and "cannot be imported" in status.stdout
    assert doctored.returncode == 2 and "No module named 'torch'" in doctored.stderr
    assert "Traceback" not in status.stderr + doctored.stderr


def test_version_and_mistakes():
    assert command("--version").stdout == f"torchshims {torchshims.__version__}\n"
    for done in (command(), command("docter"), command("status", "--jsn")):
        assert done.returncode == 2 and "usage:" in done.stderr and "Traceback" not in done.stderr
