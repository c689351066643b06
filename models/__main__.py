"""Captures published models by every route, compares each with eager on other sizes, and writes docs/models.md.

Exits with 1 if a model cannot be set up, or if a capture is worse with shims than on stock torch.
"""

import argparse
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

from models import packages


def arguments():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "torchshims")
    parser = argparse.ArgumentParser(prog="python -m models", description=__doc__)
    parser.add_argument("--only", metavar="REGEX", help="pick models by name, and leave the page alone")
    parser.add_argument("--jobs", type=int, default=2, help="how many models at a time")
    parser.add_argument("--resume", action="store_true", help="keep the results that build/models/ already has")
    parser.add_argument("--cache", type=Path, default=cache, help="where the packages are installed")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs has to be at least 1")
    try:
        re.compile(options.only or "")
    except re.error as error:
        parser.error(f"--only is no regular expression: {error}")
    return options


def main():
    options = arguments()
    warnings.simplefilter("ignore")
    os.environ["HF_HUB_OFFLINE"] = "1"
    for name in ("TORCHSHIMS_DISABLE", "TORCHSHIMS_GUARDS", "TORCHSHIMS_STATIC"):
        os.environ.pop(name, None)  # each cell chooses for itself
    try:
        sys.path.append(str(packages.install("peer", options.cache)))
    except subprocess.CalledProcessError:
        print("pip could not install the peer")

    # Only now, as the peer needs torch to have found optree when it was imported.
    from models import run

    return run.everything(options)


if __name__ == "__main__":
    sys.exit(main())
