"""Fills a folder with what the tests need from the checkout, and with the installed torchshims in place of its own.

tox runs everything there. Python looks in the current folder, pytest in the tests' parent and subprocesses on
PYTHONPATH, so in the checkout each of them would import the source instead of the wheel.
"""

import shutil
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main(stage):
    for name in ("benchmarks", "docs", "examples", "models", "scripts", "sweep", "tests"):
        shutil.copytree(ROOT / name, stage / name, ignore=shutil.ignore_patterns("__pycache__"))
    for file in (*ROOT.glob("*.md"), ROOT / "setup.cfg"):
        shutil.copy(file, stage)
    # Some tests need a folder that has torchshims and no torch.
    (stage / "torchshims").symlink_to(Path(sysconfig.get_path("purelib"), "torchshims"), target_is_directory=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
