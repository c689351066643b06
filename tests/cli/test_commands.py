import json
import os
import sys
from pathlib import Path

import pytest
import torch

import torchshims
from tests.support import ROOT, run
from torchshims.cli import main, verdicts
from torchshims.shims.table import SHIMS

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
    if os.environ.get("DOCTOR_REPORTS"):  # `make matrix` builds the docs' table from these
        Path(os.environ["DOCTOR_REPORTS"], report["torch"] + ".json").write_text(done.stdout)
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
    assert max(map(len, (done.stdout + done.stderr).splitlines())) <= 80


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
