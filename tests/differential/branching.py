"""Random programs of nested branches, with side effects among their statements."""

import torch

HEAD = """
import math
import random
import types

import torch
import torch.nn.functional as F
from torch import nn

COUNTS = {"calls": 0}

def picked(x):
    if x.size(1) > 3:
        return x.tanh()
    return None

def is_long(x):
    return x.size(0) > 3 and x.size(1) != 2

class Inner(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(0.5))

    def forward(self, x):
        return x * self.scale if x.size(0) % 3 else x + self.scale

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.gain, self.seen = Inner(), 1.0, []
        self.register_buffer("offset", torch.zeros(1))

    def forward(self, x):
        a, b, k, flag, extra = x * 2, x - 1, 1, False, None
        parts, options, box, n = [x], {"k": 1}, types.SimpleNamespace(k=1), len(x)
"""
RESULT = "a.sum(0).sum(0) * k + b.mean() + sum(part.sum() for part in parts) * options['k'] + box.k * self.gain"

TESTS = [
    *(f"x.size(0) {test}" for test in ("> 3", "% 2", "== 1", "% 4 != 0", "<= 2")),
    *("x.size(1) > 3", "a.size(0) > 4", "a.shape != b.shape", "n > 4", "math.ceil(n / 2) * 2 != n", "k > 1", "k == 3"),
    *("x.sum() > 0", "(b > 0.6).any()", "a[0, 0].item() > 0", "any(each % 2 for each in x.shape)", "is_long(x)"),
    *("flag", "extra is None", "len(parts) > 1"),
]
PLAIN = [
    *("a = a + 1", "a = a * k", "b = b.sin()", "a = b", "b = a", "a, b = b, a", "a = self.inner(a)", "b = a.t().t()"),
    *("a = F.pad(a, (0, 0, 0, 4 - a.size(0) % 4), value=1.0)", "a = a[:2]", "b = torch.cat([b, b])", "b = b[:, :n]"),
    *("k = 2", "k = 3", "k = k + 1", "k = n", "k = x.size(1)", "flag = True", "flag = not flag", "flag = {test}"),
    *("extra = a.cos()", "extra = None", "extra = picked(x)", "a = a if extra is None else a + extra.mean()"),
    *("a = a * 2 if {test} else a - 1", "for _ in range(2 if flag else 1): a = a + b.mean()", "a = a.contiguous()"),
    "a = (F.pad(a, (0, 0, 0, 1)) if {test} else a).tanh() * 2",
]
EFFECTS = [
    *(
        "a += 1",
        "a[0] = 3",
        "b.mul_(2)",
        "a[:, 0].zero_()",
        "parts.append(a)",
        "parts[0] = b",
        "parts[0].add_(1) if parts[0] is not x else 0",
    ),
    *(
        "options['k'] = 2",
        "options['more'] = 1",
        "box.k = 3",
        "box.k = k",
        "self.gain = 2.0",
        "self.seen.append({line})",
    ),
    *("print({line})", "COUNTS['calls'] += 1", "random.random()", "self.offset += 1", "assert a.size(0) < 99"),
]
SHAPES = [(4, 3), (5, 4), (2, 2), (3, 5), (1, 3), (8, 4), (6, 2)]


def test(rng, depth=1):
    if depth and rng.random() < 0.3:
        return rng.choice(["{} and {}", "{} or {}", "not ({} or {})"]).format(test(rng, 0), test(rng, 0))
    return rng.choice(TESTS)


def block(rng, depth, in_loop, is_top=False):
    lines = []
    for _ in range(rng.randint(2, 4) if is_top else rng.randint(1, 2)):
        kind = rng.random()
        if depth and kind < (0.7 if is_top else 0.3):
            for head in [f"if {test(rng)}:", f"elif {test(rng)}:", "else:"][:: rng.choice([1, 2, 2, 3, 3])]:
                jumps = [f"return {RESULT} + {rng.randint(1, 9)}", *["continue", "break"] * in_loop]
                inner = block(rng, depth - 1, in_loop) + [rng.choice(jumps)] * (rng.random() < 0.2)
                lines += [head, *(f"    {line}" for line in inner)]
        elif depth and not in_loop and kind > 0.92:
            lines += ["for step in (1, 2):", *(f"    {line}" for line in block(rng, depth, True))]
        else:
            statement = rng.choice(EFFECTS if rng.random() < 0.25 else PLAIN)
            lines.append(statement.format(test=f"bool({test(rng)})", line=rng.randrange(10**6)))
    return lines


def source(rng):
    return HEAD + "".join(f"        {line}\n" for line in [*block(rng, 2, False, is_top=True), f"return {RESULT}"])


def inputs(rng):
    """The example comes first. It has no axis of size 1, which an export would fix. Quarters keep sums exact."""
    shapes = [rng.choice(SHAPES[:4]), *SHAPES, *SHAPES]
    return [
        torch.tensor([[rng.randint(-8, 8) / 4 for _ in range(columns)] for _ in range(rows)])
        for rows, columns in shapes
    ]
