"""Every relative link leads to a file, and every anchor to a heading."""

import re

import pytest

from tests.docs import pages


def anchors(text):
    """As GitHub makes them."""
    found = []
    for heading in re.findall(r"^#+ (.*)", pages.FENCED.sub("", text), re.M):
        anchor = re.sub(r"[^\w -]", "", re.sub(r"\]\(.*?\)", "", heading).lower()).replace(" ", "-")
        found.append(f"{anchor}-{found.count(anchor)}" if anchor in found else anchor)
    return found


def broken(page):
    prose = re.sub(r"`[^`]*`", "", pages.FENCED.sub("", pages.read(page)))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(pages.read(target))):
            yield link


@pytest.mark.parametrize("page", pages.PAGES, ids=pages.name)
def test_links(page):
    assert list(broken(page)) == []


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# The `x.y` op\n[a](#the-xy-op) [`b`](a.md#gone) [c](b.md) [d](https://a.b) `x[0](y)`\n")
    assert list(broken(page)) == ["a.md#gone", "b.md"]
