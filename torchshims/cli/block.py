"""The marked block that `activate` adds to a sitecustomize.py. Users keep it, so format 1 is frozen.

It is ASCII, which every encoding of Python source includes, and it goes last, behind any BOM,
coding line, docstring or `from __future__`. Its first line records what `remove` has to undo.
"""

from __future__ import annotations

import re

from torchshims.cli.output import UsageError

_BEGIN = b"# >>> torchshims activate, format "
_BODY = b'try:\n    __import__("torchshims.auto")\nexcept ImportError:\n    pass\n'
_END = b"# <<< torchshims: `torchshims deactivate` removes this block <<<"
_NEW_FILE, _NEWLINE_ADDED = b", new file", b", newline added"  # notes in the first line
_NEWLINE = rb"\r\n|\n|\r"
_PATTERN = re.escape(_BEGIN) + rb"(\d+)([^\r\n]*)(.*?)" + re.escape(_END) + rb"[ \t]*(?:" + _NEWLINE + rb")?"
_BLOCK = re.compile(_PATTERN, re.DOTALL)

# Python runs a line of a .pth file if it starts with `import`, and a `try` does not fit on one.
PTH = _BEGIN + b"1 >>>\nimport sys; exec(" + repr(_BODY.decode()).encode() + b")\n"


def is_in(content: bytes | None) -> bool:
    return _BEGIN in (content or b"")


def add(content: bytes | None) -> bytes:
    """The content with the block. None stands for no file."""
    own = re.search(_NEWLINE, content or b"")
    newline = own.group() if own else b"\n"
    note = _NEW_FILE if content is None else b""
    if content and not content.endswith((b"\n", b"\r")):
        content, note = content + newline, _NEWLINE_ADDED
    block = _BEGIN + b"1" + note + b" >>>\n" + _BODY + _END + b"\n"
    return (content or b"") + block.replace(b"\n", newline)


def remove(content: bytes) -> bytes | None:
    """The content without the block, or None if the file was ours alone."""
    found = _BLOCK.search(content)
    if found and found.group(1) != b"1":
        raise UsageError(f"its block has format {found.group(1).decode()}, from a newer torchshims: upgrade first")
    if not found or found.group(3).replace(b"'", b'"').split() != _BODY.split():
        raise UsageError("its torchshims block has been edited: remove that by hand, so that nothing of yours is lost")
    before, after, note = content[: found.start()], content[found.end() :], found.group(2)
    if _NEWLINE_ADDED in note and not after:
        before = re.sub(rb"(?:" + _NEWLINE + rb")\Z", b"", before, count=1)
    rest = before + after
    if is_in(rest):
        return remove(rest)
    return None if _NEW_FILE in note and not rest else rest
