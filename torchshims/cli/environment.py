"""This environment's start-up files: where they are, how to change one, and what a new Python runs."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

from torchshims.cli import block
from torchshims.cli.output import UsageError
from torchshims.cli.run import STARTUP

_QUESTION = (
    "import sys; active = 'torchshims.auto' in sys.modules; import importlib.util, json; "
    "spec = getattr(sys.modules.get('sitecustomize'), '__spec__', None) or importlib.util.find_spec('sitecustomize'); "
    "sys.stdout.buffer.write(b'\\0' + json.dumps([active, spec and spec.origin]).encode() + b'\\n')"
)


class Start(NamedTuple):
    active: bool  # torchshims was imported
    sitecustomize: str | None


def sitecustomize() -> Path:
    return Path(sysconfig.get_path("purelib"), "sitecustomize.py")


def pth() -> Path:
    # These run in name order, and an editable install of torchshims has to come first.
    return sitecustomize().with_name("zz_torchshims.pth")


def marked_files() -> list[Path]:
    return [path for path in (sitecustomize(), pth()) if block.is_in(read(path))]


def fresh_start() -> Start:
    """Start a new interpreter, as the user would without `torchshims run`, and ask it."""
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path != STARTUP]
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join(paths), PYTHONDONTWRITEBYTECODE="1")
    with tempfile.TemporaryDirectory() as empty:
        done = subprocess.run(
            [sys.executable, "-c", _QUESTION], cwd=empty, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
    _, mark, answer = done.stdout.rpartition(b"\0")
    if not mark:
        raise UsageError(f"{sys.executable} does not start: {done.stderr.decode(errors='replace').strip()}")
    return Start(*json.loads(answer.splitlines()[0]))


def read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def write(path: Path, content: bytes | None) -> None:
    """Replace a file in one step, keeping its mode, owner and any link to it. None deletes it."""
    real = Path(os.path.realpath(path))
    try:
        # root may write anywhere, but whoever took the write bits away meant it.
        if any(place.exists() and not place.stat().st_mode & 0o222 for place in (real.parent, real)):
            raise PermissionError(0, "it is read-only")
        if content is None:
            real.unlink()
        else:
            _replace(real, content)
    except OSError as error:
        raise UsageError(
            f"cannot write {path}: {error.strerror}. `torchshims run -- COMMAND` turns shims on without "
            "writing anything, and TORCHSHIMS_DISABLE=1 turns them off."
        ) from None


def _replace(path: Path, content: bytes) -> None:
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=".torchshims-")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(handle)
        os.chmod(draft, 0o644)
        if path.exists():
            shutil.copymode(path, draft)
            old, new = path.stat(), os.stat(draft)
            if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
                os.chown(draft, old.st_uid, old.st_gid)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise
