"""The way that `run` takes on Windows, where it starts a child and waits."""

import os
import shutil
import sys
from types import SimpleNamespace

import pytest

from torchshims.cli import main, run

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses sh")


@pytest.fixture(autouse=True)
def windows(monkeypatch):
    monkeypatch.setattr(run, "sys", SimpleNamespace(platform="win32", stderr=sys.stderr))


def test_the_system_is_given_the_file_on_path_not_a_name_to_search_for(tmp_path, monkeypatch, capfd):
    (tmp_path / "python").symlink_to(shutil.which("sh"))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert main(["run", "--", "python", "-c", "echo $0; exit 7"]) == 7
    assert capfd.readouterr().out == f"{tmp_path / 'python'}\n"


def test_a_command_that_cannot_start(tmp_path):
    (tmp_path / "notes").write_text("")
    commands = ["no-such-command", str(tmp_path / "gone"), str(tmp_path / "notes")]
    assert [main(["run", "--", command]) for command in commands] == [127, 127, 126]
