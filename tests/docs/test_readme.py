"""The README's figures are those of the pages and the program that they come from."""

import re
import sys

from tests.docs import pages
from tests.support import ROOT, extra, needs, run


def headline(page):
    """By route and then by column."""
    table = re.search(r"^\| Of \d+ models .*?(?=\n\n)", pages.read(page), re.M | re.S).group()
    head, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    return {row[0]: {name: cell for name, cell in zip(head, row) if name != "peer"} for row in rows}


def test_the_counts_are_those_of_the_models_page():
    assert len(headline("README.md")) == 4 and headline("README.md") == headline("docs/models.md")


@needs("2.13", "2.14")
def test_the_published_models_output_is_real():
    extra("efficientnet_pytorch", "2.13.0")
    done = run(sys.executable, ROOT / "examples" / "efficientnet.py")
    assert done.stdout and f"python examples/efficientnet.py\n{done.stdout}```" in pages.read("README.md"), done.stderr
