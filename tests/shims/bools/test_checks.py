"""The verifier and `export-checks` share one definition of a side that only raises. It reads this Python's bytecode."""

import pytest

from torchshims.verifier.blame import is_check

# The lines that are checks end in a comment.
BODIES = [
    "assert a, f'{b}'  #",
    "assert 0 < a <= b < 5  #",
    "assert (  #\n  a  #\n  == b  #\n ), 'text'",
    "if (a and  #\n  b):  #\n  raise ValueError",
    "if a or not b:  #\n  text = str(a)\n  raise ValueError(text)",
    "if a:\n  b = 1\n elif b:  #\n  b = 2\n else:\n  raise ValueError",
    "if a:  #\n  for each in b:\n   print(each)\n  raise ValueError",
    "if a:  #\n  return b\n raise ValueError",
    "if len(a) > 1 and b is None:  #\n  raise ValueError",
    "with b:\n  assert a  #",
    "try:\n  assert a  #\n finally:\n  print(b)",
    "if a:\n  assert b  #\n  a = 1",
    "if a:\n  b = 1",
    "if a:\n  raise StopIteration",
    "for each in a:\n  if each:\n   break\n else:\n  raise ValueError",
    "try:\n  assert a\n except AssertionError:\n  b = 1",
    "try:\n  for each in a:\n   if each:\n    raise ValueError\n except ValueError:\n  b = 1",
    "assert all(map(lambda each: 1 if each else b, a))",
]


@pytest.mark.parametrize("body", BODIES)
def test_the_lines_that_are_checks(body, tmp_path):
    path = tmp_path / "checked.py"
    path.write_text(f"def model(a, b):\n {body}\n return b\n")
    for number, line in enumerate(path.read_text().splitlines(), 1):
        assert is_check((str(path), number)) == line.endswith("#"), line
