import json
import sys

import pytest

from tests.support import needs, run
from torchshims.cli import main

pytestmark = needs("1.4")
SOURCE = """
import torch
print("noise")
def right(): return (lambda x: x + 1), torch.ones(2)
def wrong(): return (lambda x: x * 2 if x.sum() > 0 else x), torch.ones(2)
def broken(): return 1 / 0
def empty(): return None
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "my_model.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield tmp_path
    sys.modules.pop("my_model", None)


def test_a_wrong_model_as_json(folder):
    done = run(sys.executable, "-m", "torchshims", "verify", "my_model.py:wrong", "--json", cwd=folder)
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"], report["lines"][0]["line"]) == (1, False, 5)
    assert "[1/" in done.stderr


def test_a_right_model_as_a_table(folder, capfd):
    assert main(["verify", "my_model:right"]) == 0
    assert "x: all negative" in capfd.readouterr().out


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
