"""Writes each shim's range of torch releases into its section of the docs.

Run from the checkout, with any Python: python3 -m scripts.ranges
"""

import re
import sys
from pathlib import Path

from torchshims import flow, shims
from torchshims.shims import table
from torchshims.shims.table import SHIMS, with_guards

DOCS = Path(__file__).resolve().parent.parent / "docs"


def subject(shim):
    packages = [flow, *(value for value in vars(shims).values() if hasattr(value, "SHIMS") and value is not table)]
    return next(each.__name__.rpartition(".")[2] for each in packages if shim in each.SHIMS)


def place(shim):
    """Its page, and the heading of its section."""
    if shim.name not in SHIMS:
        return DOCS / "guards.md", "# Guards"
    return DOCS / "shims" / f"{subject(shim)}.md", f"## {shim.name}"


def with_range(text, heading, versions):
    """The range is the first line below the heading."""
    line = f"Range: `torch{versions}`.\n"
    found = re.search(rf"^{re.escape(heading)}\n\n(Range: `.*`\.\n)?", text, re.M)
    if not found:
        raise LookupError(f"there is no section `{heading}`")
    return text[: found.start()] + f"{heading}\n\n{line}" + ("" if found.group(1) else "\n") + text[found.end() :]


def main():
    for shim in with_guards().values():
        page, heading = place(shim)
        try:
            text = with_range(page.read_text(encoding="utf-8"), heading, shim.versions)
        except (LookupError, OSError) as error:
            sys.exit(f"{page}: {error}")
        page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
