"""Captures that need no repair, in instructions. Timings are too noisy to tell 1.08 from 1.12."""

import gc
import os
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import torch

import torchshims
from benchmarks.capture import trace, transformer
from benchmarks.startup import ratio, require_valgrind
from torchshims.shims.table import SHIMS


def captures():
    found = {"jit.trace": trace}
    if SHIMS["export-packed"].covers(torch.__version__):
        found["torch.export"] = lambda model, x: torch.export.export(model, (x,))
    return found


def count(name):
    """With shims, and on stock torch."""
    with tempfile.TemporaryDirectory() as folder:
        # Nothing else calls getppid, so it serves to cut the count into parts.
        tool = ["valgrind", "-q", "--tool=callgrind", "--dump-before=getppid", f"--callgrind-out-file={folder}/part"]
        subprocess.check_call([*tool, sys.executable, "-m", __name__, name], env=dict(os.environ, PYTHONHASHSEED="0"))
        return [int(re.search(rb"totals: (\d+)", Path(folder, f"part.{n}").read_bytes())[1]) for n in (4, 2)]


def measure():
    require_valgrind()
    for name in captures():
        yield f"{name}, 4 Transformer layers", ratio(*count(name))


def main(name):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    capture, model, x = captures()[name], transformer(4), torch.randn(10, 2, 32)
    for switch in torchshims.uninstall, torchshims.install:
        switch()
        capture(transformer(1), x)  # fills the caches
        gc.collect()
        os.getppid()
        capture(model, x)
        os.getppid()


if __name__ == "__main__":
    main(sys.argv[1])
