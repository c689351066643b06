"""One idiom through one tool, on stock torch and with shims, and what counts as a fault."""

import importlib
import os
import tempfile
from functools import partial
from typing import NamedTuple

import torch

import torchshims
from converters.idioms import IDIOMS
from converters.tools import TOOLS
from models import processes

MODES = ("stock", "shims", "guards")
RIGHT, FAILS, WRONG = "ok", "F", "W"
SECONDS = 300
# OpenVINO computes an ONNX file's float64 in float32. The docs have that among their limits.
KNOWN = {("default ONNX, OpenVINO", "`int(n * 0.7)`")}


class Cell(NamedTuple):
    on_example: str
    on_other: str = ""  # only where the converted model takes other sizes
    why: str = ""
    gives_ints: bool = False


def verdict(run, x, wanted):
    try:
        got, wanted = torch.as_tensor(run(x)).double(), wanted.double()
    except Exception as error:
        return FAILS, str(error)
    if got.numel() and got.isnan().all():
        return FAILS, "all NaN"
    is_close = got.shape == wanted.shape and (got - wanted).norm() <= 1e-3 * wanted.norm()
    return (RIGHT, "") if is_close else (WRONG, "differs from eager")


def measure(tool, idiom, mode, folder):
    os.chdir(folder)
    torch.manual_seed(0)
    model, *inputs = IDIOMS[idiom]()
    example, other = ((x, model(x).detach()) for x in inputs)
    if mode != "stock":
        torchshims.install(guards=mode == "guards", static=False if tool.is_later else None)
    run = tool.convert(model, inputs[0])
    on_example, why = verdict(run, *example)
    on_other = verdict(run, *other)[0] if tool.is_dynamic and on_example == RIGHT else ""
    return Cell(on_example, on_other, why, gives_ints=not example[1].is_floating_point())


def isolated(tool, idiom, mode):
    """A converter may crash its process."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            return processes.isolated(partial(measure, tool, idiom, mode, folder), SECONDS)
        except (processes.Ended, processes.Raised) as error:
            return Cell(FAILS, why=str(error))


def column(name, idioms):
    """For a process of its own, since an imported converter changes how a trace is made."""
    for module in TOOLS[name].imports.split():
        importlib.import_module(module)
    TOOLS[name].warm_up()
    return {idiom: {mode: isolated(TOOLS[name], idiom, mode) for mode in MODES} for idiom in idioms}


def faults(name, idiom, cells):
    """What the shims have done wrong in one place of the table."""
    found = list(_faults(name, cells))
    if (name, idiom) in KNOWN:
        return [] if found else ["this is no fault any more, so take it out of KNOWN"]
    return found


def _faults(name, cells):
    stock = cells["stock"]
    for mode in MODES[1:]:
        cell = cells[mode]
        # A trace that was not made for a converter may be refused by it. The guards must not be the reason.
        has_to_convert = cells["shims"] if TOOLS[name].is_later else stock
        if cell.on_example == WRONG and stock.on_example != WRONG:
            yield f"{mode}: silently wrong on the example"
        elif cell.on_example == FAILS and has_to_convert.on_example == stock.on_example == RIGHT:
            yield f"{mode}: {' '.join(cell.why.split())[-300:]}"
        elif stock.on_other == RIGHT and cell.on_other in (FAILS, WRONG):
            yield f"{mode}: no longer right on another size"
    # The guards of a trace reach only the float outputs of a converted model.
    if cells["guards"].on_other == WRONG and ("ONNX" in name or not cells["guards"].gives_ints):
        yield "guards: silently wrong on another size"
