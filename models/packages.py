"""Installs each file of requirements/ into a folder of its own, so that their pins cannot conflict."""

import hashlib
import importlib.util
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

REQUIREMENTS = Path(__file__).parent / "requirements"


def pins(group):
    """The version of each package."""
    lines = (REQUIREMENTS / f"{group}.txt").read_text().splitlines()
    return dict(line.split("==") for line in lines if line and not line.startswith("#"))


def pip(cache):
    # tox's environments have no pip, but the one in which the Makefile keeps tox has.
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    return [str(cache / "tools" / "bin" / "python"), "-m", "pip", "--python", sys.executable]


def install(group, cache):
    """The folder with this group's packages. It is filled on first use, and a changed pin gives a new one."""
    key = hashlib.sha256(repr((pins(group), sysconfig.get_config_var("SOABI"))).encode()).hexdigest()[:10]
    folder = cache / "models" / f"{group}-{key}"
    if not (folder / ".ready").exists():
        print(f"installing requirements/{group}.txt into {folder}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        # Few of their files are ever imported, so compiling all of them would take longer than it saves.
        options = ["--quiet", "--no-deps", "--no-compile", "--target", str(folder)]
        subprocess.run([*pip(cache), "install", *options, "-r", str(REQUIREMENTS / f"{group}.txt")], check=True)
        (folder / ".ready").touch()
    return folder
