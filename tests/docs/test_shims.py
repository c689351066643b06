"""What the docs say about each shim is what its entry in the table says."""

import re

import pytest

from scripts import ranges
from tests.docs import pages
from torchshims.shims.table import SHIMS, with_guards


@pytest.mark.parametrize("name", with_guards())
def test_its_section_starts_with_its_range(name):
    shim = with_guards()[name]
    page, heading = ranges.place(shim)
    text = pages.read(page)
    assert text == ranges.with_range(text, heading, shim.versions), "run python3 -m scripts.ranges"


def test_the_script_adds_a_range_or_replaces_it():
    added = ranges.with_range("## a-b\n\nOne\n\n## a\n\nTwo\n", "## a", ">=1.8")
    assert added == "## a-b\n\nOne\n\n## a\n\nRange: `torch>=1.8`.\n\nTwo\n"
    assert ranges.with_range(added, "## a", ">=1.9,<2.0") == added.replace(">=1.8", ">=1.9,<2.0")


def test_no_other_range_is_written_out():
    text = "".join(map(pages.read, {ranges.place(shim)[0] for shim in with_guards().values()}))
    assert text.count("`torch>=") == len(with_guards())
    assert re.findall(r"torch\s\d\.\d+\s(?:and\slater|to\s\d)", text) == []


def test_the_overview_lists_each_shim_under_its_subject():
    rows = re.findall(r"^\| \[.*\]\(shims/(\w+)\.md\) \| (.*) \|$", pages.read("docs/shims.md"), re.M)
    listed = [(name, subject) for subject, names in rows for name in re.findall("`(.*?)`", names)]
    assert sorted(listed) == sorted((name, ranges.subject(shim)) for name, shim in SHIMS.items())


@pytest.mark.parametrize("name", SHIMS)
def test_the_index_has_it_and_quotes_only_errors_that_it_knows(name):
    shim = SHIMS[name]
    link = f"[`{name}`](shims/{ranges.subject(shim)}.md#{name})"
    rows = "\n".join(line for line in pages.read("docs/errors.md").splitlines() if link in line)
    assert rows
    if shim.error:
        quotes = re.findall(r"^\| `(.*?)` \|", rows, re.M)
        assert quotes and [quote for quote in quotes if not re.search(shim.error, quote)] == []
