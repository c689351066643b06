"""Start-up and `import torch`, in instructions, in a throwaway environment that is really activated."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torchshims

HOST = Path(sysconfig.get_path("purelib"))
LOAD = "import timeit, torch, torchshims; print(timeit.timeit(torchshims.status, number=1))"
PEAK = "import torch; print([line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line][0])"


class Environment:
    def __init__(self, folder, with_torch=False, activated=False):
        subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", folder])
        self.folder = folder
        (self.site,) = folder.glob("lib/python*/site-packages")
        shutil.copytree(Path(torchshims.__file__).parent, self.site / "torchshims")
        if with_torch:
            (self.site / "host.pth").write_text(f"{HOST}\n")
        if activated:
            self.run("-m", "torchshims", "activate")

    def run(self, *arguments, under=(), **variables):
        command = [*under, self.folder / "bin" / "python", *arguments]
        env = {"PATH": os.environ["PATH"], "PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", **variables}
        done = subprocess.run(command, cwd=self.folder, env=env, check=True, capture_output=True, text=True)
        return done.stdout + done.stderr

    def instructions(self, code, **variables):
        self.run("-c", code, **variables)  # caches the bytecode
        log = self.run("-c", code, under=["valgrind", "--tool=callgrind"], **variables)
        return int(re.search(r"Collected : (\d+)", log).group(1))

    def milliseconds_to_load(self):
        return f"{statistics.median(float(self.run('-c', LOAD)) for _ in range(5)) * 1000:.0f} ms"

    def peak_megabytes(self):
        return statistics.median(int(self.run("-c", PEAK)) for _ in range(3)) / 1024


def ratio(ours, base):
    return f"{ours / base:.3f}x  ({ours / 1e6:.1f} against {base / 1e6:.1f} million)"


def require_valgrind():
    if not shutil.which("valgrind"):
        sys.exit("this benchmark counts instructions, and needs valgrind")


def measure():
    require_valgrind()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        bare = Environment(folder / "a").instructions("pass")
        yield (
            "start without torch, activated",
            ratio(Environment(folder / "b", activated=True).instructions("pass"), bare),
        )

        rival = Environment(folder / "c")
        for part in [*HOST.glob("autowrapt*"), HOST / "wrapt"]:
            (rival.site / part.name).symlink_to(part)
        yield (
            "start without torch, autowrapt active",
            ratio(rival.instructions("pass", AUTOWRAPT_BOOTSTRAP="any"), bare),
        )

        both = [Environment(folder / "d", True, True), Environment(folder / "e", True)]
        with ThreadPoolExecutor(2) as pool:
            yield "import torch, activated", ratio(*pool.map(lambda env: env.instructions("import torch"), both))
        yield "loading the shims at the first capture", both[0].milliseconds_to_load()
        yield "import torch, activated: peak memory", f"{both[0].peak_megabytes() - both[1].peak_megabytes():+.1f} MB"
