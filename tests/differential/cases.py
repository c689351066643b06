"""Turns a seed into an imported program, its inputs, and what eager torch gives for them."""

import copy
import importlib.util
import itertools
import random
import sys

import torch

from tests.differential import compare, inputs, programs
from tests.differential.idioms import IDIOMS

SERIALS = itertools.count()


class Case:
    """`wanted` maps each input that eager accepts to its result. It is empty if eager refuses the example."""

    def __init__(self, steps, given, folder):
        self.steps, self.given, self.folder = steps, given, folder
        self.source = programs.source(steps)
        self.module = imported(self.source, folder)
        self.wanted = self.eager()

    def eager(self):
        wanted, model = {}, self.model()
        for one in self.given:
            result = compare.result(model, one.tensors())
            if not isinstance(result, str):
                wanted[one] = result
            elif one is self.given[0]:
                break
        return wanted

    def model(self):
        """A new one with the same weights, so that no capture sees what another left behind."""
        torch.manual_seed(0)
        return self.module.Model().eval()

    def left_behind(self, model, example):
        """What a capture has done to the model and its example. These programs have no state."""

    def on(self, example):
        moved = copy.copy(self)
        moved.given = [example]
        moved.wanted = moved.eager()
        return moved

    def without(self, dropped):
        """None if nothing is left that eager accepts."""
        steps = programs.without(self.steps, dropped)
        case = steps and type(self)(steps, self.given, self.folder)
        return case if case and case.wanted else None

    def smallest(self, has_fault):
        """Drop steps for as long as some fault stays."""
        for step in reversed(self.steps):
            smaller = self.without([step])
            if smaller and has_fault(smaller):
                return smaller.smallest(has_fault)
        return self


def imported(source, folder):
    """From a real file, as shims look at the frames and the globals of the user's modules."""
    name = f"differential_program_{next(SERIALS)}"
    path = folder / f"{name}.py"
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(name, str(path))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def forget():
    for name in [name for name in sys.modules if name.startswith("differential_program_")]:
        del sys.modules[name]


def plain(folder, *idioms):
    return Case(programs.plain(*idioms), inputs.draw(random.Random(14)), folder)


def generate(seed, folder, idioms=IDIOMS):
    """The seeds take the idioms in turn. None if eager refuses every program that was tried around this one."""
    rng = random.Random(seed)
    for _ in range(20):
        case = Case(programs.compose(idioms[seed % len(idioms)], rng), inputs.draw(rng), folder)
        if case.wanted:
            return case
    return None
