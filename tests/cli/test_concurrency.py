"""Several commands at once in one environment, as when the jobs of a cluster each set it up."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cli.test_activation import Venv
from torchshims.cli import block

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses a POSIX layout")

# Each command dawdles before it writes, so that without a lock they all decide on the same old files.
SLOW = """
import sys, time
from torchshims.cli import environment, main
write = environment.write
environment.write = lambda *arguments: time.sleep(1) or write(*arguments)
sys.exit(main(sys.argv[1:]))
"""


def at_once(venv, command):
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda name: venv.python("-c", SLOW, name), [command] * 4))
    assert [done.returncode for done in runs] == [0] * 4, [done.stderr for done in runs]
    return sorted(done.stdout.split()[0] for done in runs)


def test_one_command_does_the_work_and_the_others_find_it_done(tmp_path):
    venv = Venv(tmp_path / "env")
    before = venv.files()
    assert at_once(venv, "activate") == ["Activated,", "Already", "Already", "Already"]
    assert venv.files() == {**before, "sitecustomize.py": block.add(None)}
    assert at_once(venv, "deactivate") == ["Deactivated:", "Nothing", "Nothing", "Nothing"]
    assert venv.files() == before
