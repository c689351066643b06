"""`status` and `doctor` fit in 80 columns, and lose nothing by it."""

import io
import itertools
import sys

import pytest
import torch

import torchshims
from torchshims.cli import children, main, output, status
from torchshims.cli.probes import FAULT, OK, UNAVAILABLE
from torchshims.cli.progress import Progress
from torchshims.core.shim import State
from torchshims.shims.table import SHIMS, with_guards

LONG = "a reason of many words, " * 6 + "/and/a/path" * 12


def assert_fits(text, *parts):
    assert [line for line in text.splitlines() if len(line) > 80] == []
    assert [part for part in parts if "".join(part.split()) not in "".join(text.split())] == []


def test_status(capsys):
    assert main(["status"]) == 0
    assert_fits(capsys.readouterr().out, *(shim.name + shim.versions + shim.summary for shim in SHIMS.values()))


def test_status_with_a_long_version_path_and_reason(capsys, monkeypatch):
    version, path = "2.1.0a0+" + "vendor." * 12, "/deep" * 30
    monkeypatch.setattr(torch, "__version__", version)
    monkeypatch.setattr(status, "_activation", lambda: status.Activation(True, path))
    failed = [record._replace(state="failed", reason=LONG) for record in torchshims.status()]
    with monkeypatch.context() as patch:
        patch.setattr(torchshims, "install", lambda: None)
        patch.setattr(torchshims, "status", lambda: failed)
        assert main(["status"]) == 0
    assert_fits(capsys.readouterr().out, version, path, LONG, f"failed ({len(SHIMS)})")


@pytest.mark.parametrize("state", [state.value for state in State])
def test_doctor_with_every_result(state, capsys, monkeypatch):
    stock, shimmed = (children.Findings(mode, Progress(1), "2.1.0a0+" + "vendor." * 12) for mode in "ab")
    for name, results in zip(with_guards(), itertools.cycle(itertools.product([OK, FAULT, UNAVAILABLE], repeat=2))):
        shimmed.states[name] = state, LONG
        for findings, result in zip((stock, shimmed), results):
            findings.outcomes[name] = {"result": result, "detail": LONG}
    monkeypatch.setattr(children, "stock_and_shimmed", lambda: (stock, shimmed))
    assert main(["doctor", "--all"]) == 1
    rows = [shim.name + shim.summary for shim in with_guards().values()]
    assert_fits("\n".join(capsys.readouterr()), LONG, "stock: fault, shimmed: unavailable", *rows)


def test_escapes_count_and_colours_go():
    text = output.wrapped("\x1b[96m" + "\u03bc" * 40, stream=io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert_fits(text)
    assert text.replace("\n", "") == "\\u03bc" * 40


def test_progress_leaves_only_its_notes_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    progress = Progress(2)
    progress.step()
    progress.note("a crash")
    progress.step()
    progress.clear()
    assert sys.stderr.getvalue().split("\r") == ["", "", "  50%", " " * 5, "  a crash\n", "", "  100%", " " * 6, ""]
