"""The child process of `doctor`: runs every probe, and prints a line of JSON for each."""

from __future__ import annotations

import json
import os
import signal
import sys
import warnings
from typing import Any, Callable

import torchshims
from torchshims.shims import SHIMS
from torchshims.shims.probing import Unavailable

SECONDS_PER_PROBE = 120


def main(mode: str) -> None:
    channel = os.dup(1)
    os.dup2(2, 1)  # torch prints whole graphs on some errors

    def send(**message: Any) -> None:
        os.write(channel, b"\0" + json.dumps(message).encode() + b"\n")

    warnings.simplefilter("ignore")
    torchshims.uninstall()  # a sitecustomize may have installed
    import torch

    torch.set_num_threads(1)
    if mode == "shimmed":
        torchshims.install()
    states = {record.name: (record.state, record.reason) for record in torchshims.status()}
    send(torch=str(torch.__version__), states=states)
    for name, shim in SHIMS.items():
        # A fork keeps a crash to its own probe, without importing torch again. It is safe on Linux.
        if sys.platform != "linux":
            send(name=name, **attempt(shim.probe))
            continue
        child = os.fork()
        if not child:
            signal.alarm(SECONDS_PER_PROBE)
            send(name=name, **attempt(shim.probe))
            os._exit(0)
        wait_status = os.waitpid(child, 0)[1]
        if wait_status:
            send(name=name, result="fault", detail=f"the probe died with wait status {wait_status}")


def attempt(probe: Callable[[], None]) -> dict[str, str]:
    import torch

    torch.manual_seed(0)
    try:
        probe()
    except Unavailable as reason:
        return {"result": "unavailable", "detail": str(reason)}
    except Exception as error:
        return {"result": "fault", "detail": f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"}
    return {"result": "ok", "detail": ""}
