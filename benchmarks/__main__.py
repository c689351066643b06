"""Prints what torchshims costs on this interpreter's torch, as ratios within one run.

Run: python -m benchmarks [startup] [capture] [counted] [growth] [exported] [guards] [branches] [loops] [verify]
[doctor]
"""

import platform
import sys
import warnings

import torch

from benchmarks import branches, capture, counted, doctor, exported, growth, guards, loops, startup, verifying

GROUPS = {
    "startup": startup,
    "capture": capture,
    "counted": counted,
    "growth": growth,
    "exported": exported,
    "guards": guards,
    "branches": branches,
    "loops": loops,
    "verify": verifying,
    "doctor": doctor,
}

warnings.simplefilter("ignore")
torch.set_num_threads(1)
unknown = set(sys.argv[1:]) - set(GROUPS)
if unknown:
    sys.exit(f"no benchmark is named {min(unknown)}: choose from {', '.join(GROUPS)}")
print(f"torch {torch.__version__}, Python {platform.python_version()}")
for name in sys.argv[1:] or GROUPS:
    for label, figure in GROUPS[name].measure():
        print(f"  {label:64}{figure}", flush=True)
