import pytest

from torchshims.cli import block
from torchshims.cli.output import UsageError

USERS_FILES = [
    b"",
    b"x = 1",
    b"x = 1  # no newline",
    b"if True:\n    x = 1\n\n",
    b"\xef\xbb\xbf",
    b'\xef\xbb\xbf"""Doc."""\r\nfrom __future__ import annotations\r\nx = 1',
    b"# coding: latin-1\rx = '\xe9'\r",
    "# coding: shift_jis\nx = '\u8868'  # \u8868".encode("shift_jis"),
]


@pytest.mark.parametrize("content", [None, *USERS_FILES])
def test_it_compiles_and_comes_back_byte_for_byte(content):
    added = block.add(content)
    assert "__import__" in compile(added, "sitecustomize.py", "exec").co_names
    assert block.remove(added) == content


@pytest.mark.parametrize(
    "content, expected", [(None, b"a = 0\ny = 2\n"), (b"x = 1", b"a = 0\nx = 1\ny = 2\n")], ids=["ours", "theirs"]
)
def test_later_edits_are_kept(content, expected):
    assert block.remove(b"a = 0\n" + block.add(content) + b"y = 2\n") == expected


def test_format_1_as_users_have_it_stored():
    stored = (
        b"x = 1\r\n# >>> torchshims activate, format 1, newline added >>>\r\n"
        b'try:\r\n    __import__("torchshims.auto")\r\nexcept ImportError:\r\n    pass\r\n'
        b"# <<< torchshims: `torchshims deactivate` removes this block <<<\r\n"
    )
    assert block.remove(stored) == b"x = 1"


@pytest.mark.parametrize(
    "old, new, message",
    [(b"format 1", b"format 2", "newer"), (b"pass", b"print()", "edited"), (b"# <<<", b"#", "edited")],
)
def test_a_block_that_is_not_ours_any_more_is_left(old, new, message):
    with pytest.raises(UsageError, match=message):
        block.remove(block.add(b"x = 1\n").replace(old, new))
