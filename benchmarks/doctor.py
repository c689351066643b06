"""How long `torchshims doctor` takes. It keeps two cores busy, so the wall time needs both of them idle."""

import os
import statistics
import subprocess
import sys


def seconds():
    """Wall time and CPU time."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    before = os.times()
    subprocess.run([sys.executable, "-m", "torchshims", "doctor"], env=env, check=True, capture_output=True)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return after.elapsed - before.elapsed, cpu


def measure():
    seconds()  # caches the bytecode
    wall, cpu = map(statistics.median, zip(*(seconds() for _ in range(3))))
    yield "doctor, wall time", f"{wall:.1f} s  ({cpu:.1f} s of CPU)"
