"""The child process of `doctor`: runs the probes that it is given, and prints a line of JSON for each."""

from __future__ import annotations

import faulthandler
import gc
import json
import os
import signal
import warnings
from typing import Callable, Dict, Mapping, NoReturn, Sequence

import torchshims
from torchshims.cli.status import guards_status
from torchshims.core import GUARDS, registry
from torchshims.core.shim import State, Unavailable
from torchshims.shims.table import SHIMS, with_guards

SECONDS_PER_PROBE = 120
STOCK, SHIMMED = "stock", "shimmed"  # modes
OK, FAULT, UNAVAILABLE = "ok", "fault", "unavailable"  # results

Outcome = Dict[str, str]  # `result` and `detail`, as in the JSON


def main(mode: str, names: Sequence[str]) -> NoReturn:
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's own handler would wait for a probe that is in C code
    # The collector would spend a quarter of this short life on walking torch's modules, to free 5% of the memory.
    gc.disable()
    channel = os.dup(1)
    os.dup2(2, 1)  # torch prints whole graphs on some errors

    def send(message: Mapping[str, object]) -> None:
        os.write(channel, b"\0" + json.dumps(message).encode() + b"\n")

    warnings.simplefilter("ignore")
    torchshims.uninstall()  # a sitecustomize may have installed
    import torch

    torch.set_num_threads(1)
    if mode == SHIMMED:
        torchshims.install(static=False)  # The probes ask whether a size follows the input.
        registry.stop_waiting(SHIMS.values())
    states = {record.name: (record.state, record.reason) for record in (*torchshims.status(), guards_status())}
    send({"torch": str(torch.__version__), "states": states})
    for name in names:
        # This watchdog needs neither signals nor the GIL. Each call restarts its clock.
        faulthandler.dump_traceback_later(SECONDS_PER_PROBE, exit=True, file=2)
        is_trial = name == GUARDS and mode == SHIMMED and states[name][0] == State.OFF.value
        send(attempt(_try_guards if is_trial else with_guards()[name].probe))
    os._exit(0)  # a thread that a probe left behind must not keep `doctor` waiting


def _try_guards() -> None:
    """The last probe, so that the others run as the user has it."""
    torchshims.install(guards=True)
    if guards_status().state == State.DISABLED.value:
        raise Unavailable(guards_status().reason)
    with_guards()[GUARDS].probe()


def attempt(probe: Callable[[], None]) -> Outcome:
    import torch

    torch.manual_seed(0)
    try:
        probe()
    except Unavailable as reason:
        return {"result": UNAVAILABLE, "detail": str(reason)}
    except Exception as error:
        return {"result": FAULT, "detail": f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"}
    return {"result": OK, "detail": ""}
