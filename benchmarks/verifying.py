"""What `verify` takes for a large input, in a process of its own so that the peak of memory is its alone."""

import subprocess
import sys

PROGRAM = """
import sys, time, torch, torchshims
def peak():  # not getrusage's, which starts at the parent's
    return next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line) / 1024
torch.set_num_threads(1)
torchshims.install()
assert torchshims.verify(lambda x: x * 2, torch.randn(2, 3))
example = torch.randn(int(sys.argv[1]), 3, 512, 512)
before, start = peak(), time.perf_counter()
assert torchshims.verify(lambda x: x * 2, example)
print(time.perf_counter() - start, peak() - before)
"""


def cost(batch):
    return map(float, subprocess.check_output([sys.executable, "-c", PROGRAM, str(batch)]).split())


def measure():
    (seconds, memory), (more_seconds, more_memory) = cost(4), cost(16)
    yield "verify of x * 2 on 12 MB", f"{seconds:.1f} s, {memory:.0f} MB"
    yield (
        "the same on 48 MB, against 12 MB",
        f"{more_seconds / seconds:.1f}x the time, {more_memory / memory:.1f}x the memory",
    )
