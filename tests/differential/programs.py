"""Composes idioms into the source of a program."""

import re
from collections import namedtuple

from tests.differential.idioms import IDIOMS, IMPORTS, KINDS, LAYERS

SLOT = re.compile(r"\{([A-Za-z]+\d?)\}")
ARGUMENTS = {"seq": ["x"], "lengths": ["lengths"]}

# A program is a list of steps. `names` has the variable in each slot of the idiom.
Step = namedtuple("Step", "idiom names")


def kind(name):
    """Of a slot, or of a variable, which is named after its slot."""
    return "seq" if name == "x" else name.rstrip("0123456789").lower()


def slots(idiom, new):
    return [slot for slot in dict.fromkeys(SLOT.findall(idiom)) if slot[0].isupper() == new]


def variables(steps, new):
    """Those that the steps make, or those that they read."""
    return [step.names[slot] for step in steps for slot in slots(step.idiom, new)]


def of_kind(steps, wanted):
    return ARGUMENTS.get(wanted, []) + [name for name in variables(steps, new=True) if kind(name) == wanted]


def unread(steps):
    return [name for name in variables(steps, new=True) if name not in variables(steps, new=False)]


MAKERS = {wanted: [idiom for idiom in IDIOMS if wanted in map(kind, slots(idiom, new=True))] for wanted in KINDS}
READERS = {wanted: [idiom for idiom in IDIOMS if wanted in slots(idiom, new=False)] for wanted in KINDS}


def add(steps, idiom, rng, **names):
    """Append the idiom, after whatever has to make the variables that it reads."""
    for slot in slots(idiom, new=False):
        if slot in names:
            continue
        wanted = kind(slot)
        # Mostly share a variable: faults hide where one value has two uses, and stock gets few long programs right.
        if not of_kind(steps, wanted) or rng.random() < 0.15:
            makers = [maker for maker in MAKERS[wanted] if wanted not in slots(maker, new=False)]
            add(steps, rng.choice(makers), rng)
        names[slot] = rng.choice(of_kind(steps, wanted)[-2:])
    for number, slot in enumerate(slots(idiom, new=True), len(variables(steps, new=True))):
        names[slot] = f"{kind(slot)}{number}"
    steps.append(Step(idiom, names))


def plain(*idioms, steps=()):
    """The plainest program with these idioms. Each reads the latest variable of a kind, or gets its first maker."""
    steps = list(steps)
    for idiom in idioms:
        for wanted in map(kind, slots(idiom, new=False)):
            if not of_kind(steps, wanted):
                steps = plain(MAKERS[wanted][0], steps=steps)
        add(steps, idiom, None, **{slot: of_kind(steps, kind(slot))[-1] for slot in slots(idiom, new=False)})
    return steps


def compose(idiom, rng):
    """A program with this idiom, and up to two more that read its variables."""
    steps = []
    add(steps, idiom, rng)
    for _ in range(rng.choice([0, 1, 1, 2])):
        # An unread variable is in the list twice.
        readable = [name for name in variables(steps, new=True) + unread(steps) if READERS[kind(name)]]
        if readable:
            name = rng.choice(readable)
            add(steps, rng.choice(READERS[kind(name)]), rng, **{kind(name): name})
    return steps


def without(steps, dropped):
    """The program less some steps. What read their variables reads earlier ones, or else goes too."""
    kept = []
    for step in steps:
        names = dict(step.names)
        for slot in slots(step.idiom, new=False):
            known = of_kind(kept, kind(slot))
            if names[slot] not in known:
                names[slot] = known[-1] if known else None
        if step not in dropped and all(names.values()):
            kept.append(Step(step.idiom, names))
    return kept


def statements(step):
    return SLOT.sub(lambda match: step.names[match.group(1)], step.idiom).split("; ")


def named_in(body, table):
    text = "\n".join(body)
    return [name for name in table if re.search(rf"(?<![\w.]){re.escape(name)}\b", text)]


def source(steps):
    results = [KINDS[kind(name)].format(name) for name in unread(steps) if KINDS[kind(name)]]
    body = [line for step in steps for line in statements(step)] + ["return " + ", ".join(results)]
    layers = [f"{name} = {LAYERS[name]}" for name in named_in(body, LAYERS)]
    lines = ["import torch", "from torch import nn", *(IMPORTS[name] for name in named_in(body + layers, IMPORTS))]
    lines += ["", "class Model(nn.Module):"]
    if layers:
        lines += ["    def __init__(self):", *(" " * 8 + line for line in ["super().__init__()", *layers]), ""]
    flag = ", flag=True" * bool(named_in(body, ["flag"]))
    lines += [f"    def forward(self, x, lengths{flag}):", *(" " * 8 + line for line in body), ""]
    return "\n".join(lines)
