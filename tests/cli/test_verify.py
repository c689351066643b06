import json
import os
import sys

import pytest
import torch

from tests.support import needs, one_side, run
from torchshims.cli import main, streams

pytestmark = needs("1.4")
SOURCE = """
import logging, os, torch
print("noise")
def right(): return (lambda x: x + 1), torch.ones(2)
def wrong(): return (lambda x: x * 2 if x.sum() > 0 else x), torch.ones(2)
def broken(): return 1 / 0
def empty(): return None
def steps(x, y): return sum(x[:, n] * y for n in range(x.size(1)))
def keyed(): return steps, torch.ones(2, 5), {"y": torch.ones(2)}
def shout(x): print("a print"); logging.warning("a log"); os.write(1, b"a graph"); return x + 1
def loud(): return shout, torch.ones(2)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "my_model.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield tmp_path
    sys.modules.pop("my_model", None)


@one_side
def test_a_wrong_model_as_json(folder):
    done = run(sys.executable, "-m", "torchshims", "verify", "my_model.py:wrong", "--json", cwd=folder)
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"], report["lines"][0]["line"]) == (1, False, 5)
    assert "Capturing via trace" in done.stderr and "noise" in done.stderr


def test_a_right_model_has_no_list_of_inputs_unless_asked(folder, capfd):
    assert main(["verify", "my_model:right"]) == 0
    out, err = capfd.readouterr()
    assert out.startswith("OK via trace") and "x: all negative" not in out + err
    assert main(["verify", "my_model:right", "--verbose"]) == 0
    verbose = capfd.readouterr()
    assert verbose.out == out and "x: all negative: ok" in verbose.err


@one_side
def test_a_failure_is_printed_once(folder, capfd):
    assert main(["verify", "my_model:wrong"]) == 1
    out, err = capfd.readouterr()
    assert out.startswith("NOT OK via trace") and (out + err).count("x: all negative") == 1


def test_logs_are_held_back_unless_asked(folder):
    quiet, verbose = (
        run(sys.executable, "-m", "torchshims", "verify", "my_model:loud", "--json", *flags, cwd=folder)
        for flags in ([], ["--verbose"])
    )
    assert json.loads(quiet.stdout)["ok"] and quiet.stdout == verbose.stdout
    assert "a print" in quiet.stderr and quiet.stderr.endswith("which --verbose shows.\n")
    for text in "a graph", "a log":
        assert text in verbose.stderr and text not in quiet.stderr


@pytest.mark.skipif(os.name != "posix", reason="uses a pseudo-terminal")
def test_progress_leaves_nothing_on_a_terminal():
    reader, terminal = os.openpty()
    with streams._diverted(2, terminal), streams.quietly() as progress:
        progress("  [1/1] " + "x" * 99)
    os.close(terminal)
    with open(reader, "rb", 0) as screen:
        shown = b""
        while shown.count(b"\r") < 4:
            shown += screen.read(999)
    assert shown.split(b"\r") == [b"", b"", b"  [1/1] " + b"x" * 71, b" " * 79, b""]


@pytest.mark.parametrize(
    "target, message",
    [
        ("my_model.py", "should name a function"),
        ("gone.py:right", "no file gone.py"),
        ("gone:right", "No module named 'gone'"),
        ("my_model.py:gone", "has no function gone"),
        ("my_model.py:broken", "my_model.py:6: ZeroDivisionError"),
        ("my_model.py:empty", "must return (model, example_inputs)"),
    ],
)
def test_usage_errors(folder, capfd, target, message):
    assert main(["verify", target]) == 2
    assert message in capfd.readouterr().err


@one_side
def test_keywords_axes_and_a_saved_file(folder, capfd):
    assert main(["verify", "my_model:keyed", "--save", "model.pt", "--save-failure", "input.pt"]) == 1
    (x,), kwargs = torch.load("input.pt")
    assert x.shape == (2, 2) and set(kwargs) == {"y"} and not (folder / "model.pt").exists()
    assert main(["verify", "my_model:keyed", "--dynamic", "x:0", "--dynamic", "y:0", "--save", "model.pt"]) == 0
    for axes in "x:0,y:0", " x: 0 y: -1 ", "x:":
        assert main(["verify", "my_model:keyed", "--captured", "model.pt", "--dynamic", axes]) == 0
    assert main(["verify", "my_model:keyed", "--captured", "model.pt", "--dynamic", "x:0,1", "--dynamic", "y:0"]) == 1


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--dynamic", "x"], "as in x:0"),
        (["--dynamic", "x:batch"], "as in x:0"),
        (["--dynamic", "z:0"], "'x', 'y'"),
        (["--captured", "gone.pt"], "no file gone.pt"),
        (["--save-failure", "no/input.pt"], "no folder"),
        (["--save-failure", "my_model.py", "--captured", "./my_model.py"], "would overwrite"),
        (["--save-failure", "model.pt", "--save", "model.pt"], "would overwrite"),
        (["--save", "model.onnx"], "via trace is a .pt file"),
        (["--save", "new/"], "not a regular file"),
    ],
)
def test_wrong_flags(folder, capfd, flags, message):
    assert main(["verify", "my_model:keyed", *flags]) == 2
    assert message in capfd.readouterr().err


def test_an_error_of_ours_is_not_the_users(folder, capfd, monkeypatch):
    monkeypatch.setattr("torchshims.verifier.inputs.values.noise", lambda *args: int("ours"))
    assert main(["verify", "my_model:right"]) == 3
    assert "a fault of torchshims" in capfd.readouterr().err
