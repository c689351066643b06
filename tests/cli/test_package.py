"""The package as users get it, with the dependencies that it asks for."""

import os
import sys
import sysconfig
from pathlib import Path

import pytest

import torchshims
from tests.support import ROOT, python, run

under_tox = pytest.mark.skipif("EXPECT_TORCH" not in os.environ, reason="only tox installs the wheel")


@under_tox
def test_the_tests_and_their_subprocesses_import_the_wheel(tmp_path):
    site = Path(sysconfig.get_path("purelib"))
    assert "torchshims/__init__.py," in (site / f"torchshims-{torchshims.__version__}.dist-info/RECORD").read_text()
    code = "import torchshims; print(torchshims.__file__)"
    children = [
        run(sys.executable, "-c", code),
        run(sys.executable, "-c", code, cwd=tmp_path),
        run(sys.executable, "-c", code, cwd=ROOT, PYTHONPATH=""),
    ]
    files = {Path(file).resolve() for file in [torchshims.__file__, *(done.stdout.strip() for done in children)]}
    assert files == {(site / "torchshims/__init__.py").resolve()}


@under_tox
def test_the_wheel_has_the_command_and_the_files_that_are_not_modules():
    command = Path(sysconfig.get_path("scripts"), "torchshims")
    done = run(command, "run", "--", sys.executable, "-c", "import sys; print('torchshims.auto' in sys.modules)")
    assert done.stdout == "True\n", done.stderr
    assert Path(torchshims.__file__).with_name("py.typed").is_file()


def test_torchs_files_can_be_read_after_a_waiting_install():
    """wrapt 1.14 leaves its own loader on torch. tox.ini has a release with the oldest wrapt that we accept."""
    python("""
        import pkgutil, torchshims
        torchshims.install()
        import torch
        assert b"__version__" in pkgutil.get_data("torch", "version.py")
        assert "applied" in {record.state for record in torchshims.status()}
    """)
