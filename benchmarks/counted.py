"""A trace that needs no repair, in instructions. Timings are too noisy to tell 1.08 from 1.12."""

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


def measure():
    require_valgrind()
    with tempfile.TemporaryDirectory() as folder:
        # Nothing else calls getppid, so it serves to cut the count into parts.
        tool = ["valgrind", "-q", "--tool=callgrind", "--dump-before=getppid", f"--callgrind-out-file={folder}/part"]
        subprocess.check_call([*tool, sys.executable, "-m", __name__], env=dict(os.environ, PYTHONHASHSEED="0"))
        stock, ours = (int(re.search(rb"totals: (\d+)", Path(folder, f"part.{n}").read_bytes())[1]) for n in (2, 4))
    yield "jit.trace, 4 Transformer layers", ratio(ours, stock)


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    model, x = transformer(4), torch.randn(10, 2, 32)
    for switch in torchshims.uninstall, torchshims.install:
        switch()
        trace(transformer(1), x)  # fills the caches
        gc.collect()
        os.getppid()
        trace(model, x)
        os.getppid()


if __name__ == "__main__":
    main()
