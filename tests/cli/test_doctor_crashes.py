"""`doctor` with probes that end their process, or never end."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support import ROOT, run

# Every process of the run starts with this table, and like Windows has no fork.
TABLE = """
import ctypes, gc, os, re, time
gc.disable()
from torchshims.cli import probes
from torchshims.shims.table import SHIMS

vars(os).pop("fork", None)
probes.SECONDS_PER_PROBE = {seconds}
model = SHIMS["pad-length"]
SHIMS.clear()
for name, probe in dict({probes}).items():
    SHIMS[name] = model._replace(name=name, probe=probe, apply=lambda patches: None)
"""


def python_path(folder, seconds, probes):
    (folder / "sitecustomize.py").write_text(TABLE.format(seconds=seconds, probes=probes))
    return f"{folder}{os.pathsep}{ROOT}"


def test_each_costs_only_itself(tmp_path):
    probes = """
        first=lambda: None,
        segfault=lambda: ctypes.string_at(0),
        hang=lambda: re.match("(a+)+b", "a" * 99),  # it holds the GIL
        after=lambda: None,
        exit=lambda: os._exit(0),
    """
    done = run(sys.executable, "-m", "torchshims", "doctor", "--json", PYTHONPATH=python_path(tmp_path, 2, probes))
    assert done.returncode == 1, done.stderr
    rows = {row["name"]: row for row in json.loads(done.stdout)["shims"]}
    for mode in ("stock", "shimmed"):
        assert [row[mode]["result"] for row in rows.values()] == ["ok", "fault", "fault", "ok", "fault"]
        assert rows["hang"][mode]["detail"] == "the probe did not end within 2 seconds"
        assert rows["exit"][mode]["detail"] == "the probe died with exit status 0"
        assert f"{mode} exit: the probe died" in done.stderr


@pytest.mark.skipif(os.name != "posix", reason="uses signals")
def test_ctrl_c_is_not_taken_for_a_crash(tmp_path):
    # The sum stays in C, where Python's handler of the signal never runs.
    probes = "first=lambda: None, second=lambda: sum(range(10**12)), third=lambda: time.sleep(60)"
    with subprocess.Popen(
        [sys.executable, "-m", "torchshims", "doctor"],
        env=dict(os.environ, PYTHONPATH=python_path(tmp_path, 40, probes)),
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as doctor:
        doctor.stderr.readline()
        assert doctor.stderr.readline() == b"  25%\n"  # `first` from each child. The fourth probe is the guards'.
        os.killpg(doctor.pid, signal.SIGINT)
        assert (doctor.wait(30), doctor.stderr.read()) == (130, b"")
