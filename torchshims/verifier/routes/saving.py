"""Writes a file whole or not at all, so that a failure leaves an earlier one as it was."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

from torchshims.verifier.errors import BadType, BadValue


def target(path: object) -> Path:
    """Checked before the work, and not after it."""
    if not isinstance(path, (str, os.PathLike)):
        raise BadType(f"the place to save at must be a path, not {type(path).__name__}")
    found = Path(os.path.realpath(os.path.expanduser(path)))
    if os.path.exists(found) and not os.path.isfile(found):
        raise BadValue(f"cannot save as {path}: that is not a regular file")
    if not os.path.isdir(found.parent):
        raise BadValue(f"cannot save as {path}: there is no folder {found.parent}")
    return found


def write(path: Path, content: bytes) -> None:
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".torchshims") as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(content)
            if path.exists():
                shutil.copymode(path, draft)
            os.replace(draft, path)
    except OSError as error:
        raise BadValue(f"cannot save as {path}: {error.strerror}") from error
