"""The commands on streams that cannot hold what they print."""

import json
import os
import subprocess
import sys

import pytest

from tests.cli.test_activation import Venv
from tests.support import needs, one_side, run

SOURCE = """
import torch
def f(x):
    return x * 2 if x.sum() > 0 else x  # \u03bc
def make():
    print("\u03bc")
    return f, torch.ones(3, 2)
"""


def verify(folder, encoding, *arguments):
    (folder / "model.py").write_text(SOURCE, encoding="utf-8")
    return run(sys.executable, "-m", "torchshims", "verify", *arguments, cwd=folder, PYTHONIOENCODING=encoding)


@needs("1.4")
@one_side
def test_a_report_escapes_what_does_not_fit(tmp_path):
    done = verify(tmp_path, "cp1252", "model.py:make")
    assert done.returncode == 1 and "NOT OK" in done.stdout and "# \\u03bc" in done.stdout, done.stderr


@needs("1.4")
@one_side
def test_json_loses_nothing(tmp_path):
    done = verify(tmp_path, "ascii", "model.py:make", "--json")
    assert done.returncode == 1 and json.loads(done.stdout)["lines"][0]["code"].endswith("# \u03bc")


def test_a_usage_error_keeps_its_status(tmp_path):
    done = verify(tmp_path, "ascii", "\u03bc.py:make")
    assert done.returncode == 2 and "no file \\u03bc.py" in done.stderr


@pytest.mark.skipif(os.name != "posix", reason="uses a POSIX layout")
@pytest.mark.parametrize("encoding, shown", [("ascii", "\\u03bc"), ("cp1252", "\\u03bc"), ("utf-16", "\u03bc")])
def test_a_path_in_a_message(tmp_path, encoding, shown):
    venv = Venv(tmp_path / "\u03bc")
    variables = {"PYTHONIOENCODING": encoding, "LC_ALL": "C.UTF-8"}  # the second is for file names
    for name in ("activate", "status", "deactivate"):
        command = [venv.exe, "-m", "torchshims", name]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True)
        unwrapped = done.stdout.decode(encoding).replace("\n", "")
        assert done.returncode == 0 and f"/{shown}/" in unwrapped, done.stderr
