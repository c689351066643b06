"""Writes a file whole or not at all, so that a failure leaves an earlier one as it was."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

from torchshims.verifier.errors import BadType, BadValue

_SUFFIXES = {"onnx": ".onnx", "onnx-dynamo": ".onnx", "export": ".pt2"}


def target(path: object) -> Path:
    """Checked before the work, and not after it."""
    if not isinstance(path, (str, os.PathLike)):
        raise BadType(f"the place to save at must be a path, not {type(path).__name__}")
    found = Path(os.path.realpath(os.path.expanduser(path)))
    if os.fspath(path).endswith(os.sep) or (os.path.exists(found) and not os.path.isfile(found)):
        raise BadValue(f"cannot save as {path}: that is not a regular file")
    if not os.path.isdir(found.parent):
        raise BadValue(f"cannot save as {path}: there is no folder {found.parent}")
    return found


def require_suffix(path: Path, via: str) -> None:
    """A file is later opened by its suffix, by `captured=` too."""
    usual = _SUFFIXES.get(via, ".pt")
    if path.suffix.lower() in {".pt", ".pth", *_SUFFIXES.values()} - ({".pt", ".pth"} if usual == ".pt" else {usual}):
        raise BadValue(f"cannot save as {path.name}: a capture via {via} is a {usual} file")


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
