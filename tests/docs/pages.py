"""Reads the Markdown pages."""

import re

from tests.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```\n", re.M | re.S)


def name(page):
    return page.relative_to(ROOT).as_posix()


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def is_quoted(quote, text):
    """Whether the text has the quote, in which `...` stands for anything. Line breaks count as spaces."""
    parts = (re.escape(" ".join(part.split())) for part in quote.split("..."))
    return bool(re.search(".*".join(parts), " ".join(text.split())))
