"""Random programs of loops, with branches, exits and side effects among their statements."""

from tests.differential import branching
from tests.differential.branching import inputs  # noqa: F401

HEAD = (
    branching.HEAD
    + """        h, seen, last, total, t = x[0] * 1, [x[0] + 1], None, 0, 0
        y, scales, self.state, count = torch.zeros_like(x), [1, 1, 1, 1, 1, 2, 3, 4, 5], h * 2, 0
"""
)
RESULT = "h * k + y.sum(0) + torch.stack(seen).sum(0) * len(seen) + self.state + total + box.k * self.gain + count"

HEADS = [
    *("for t in range(x.size(0)):", "for t in range(1, n):", "for t in range(0, x.shape[0], 2):"),
    *("for t in reversed(range(n)):", "for t in range(n - 1, 0, -1):", "for t, row in enumerate(x):"),
    *("for t, (row, other) in enumerate(zip(a, b[1:])):", "for t in (0, 0):"),
    *("t = -1\nwhile t < n - 1:\n    t += 1", "z = x.abs().sum()\nwhile z > 2:\n    z = z / 2"),
]
TESTS = [
    *("t == 0", "t % 2", "t > 2", "t == n - 1", "x[t].sum() > 0", "h.sum() > 1", "x.size(1) > 3", "len(seen) > 3"),
    *("flag", "last is None", "count > 2", "t > 0 and x[t, 0] < 0"),
]
PLAIN = [
    *("h = h * 0.5 + x[t]", "h = self.inner(h).tanh()", "h = x[t] * 1", "h = h + t", "h = h - x[t - 1] / (t + 1)"),
    *("h = h + x[: t + 1].mean(0)", "seen.append(h)", "seen += [x[t] * 2]", "h = h + seen[-1] * 0.25", "last = h"),
    *("h = h if last is None else h + last * 0.5", "total = total + x[t]", "count += 1", "count = count + t"),
    *("k = k * 0.5", "flag = not flag", "flag = {test}", "self.state = self.state * 0.5 + h", "y[t] = h"),
    *("h, self.state = self.state, h", "h = h + sum(x[u] for u in range(t)) * 0.25", "a = a * 0.5"),
    "h = h + torch.stack([row * 0.25 for row in x]).mean(0)",
]
EFFECTS = [
    *("h += x[t]", "h.mul_(0.5)", "y[t] += h", "y[0] += 1", "h = y[t]", "seen.append(y[t])", "seen[0].add_(1)"),
    *("h = h * scales[t]", "h = h * scales[count % 9]", "box.k += 1", "self.gain *= 0.5", "options[t] = 1"),
    *("h = h * len(options)", "parts.append(h)", "h = h / len(parts)", "scales.reverse()", "h = h * scales[0]"),
    *("print({line})", "self.seen.append({line})", "COUNTS['calls'] += 1", "random.random()", "assert t < 99"),
]


def statement(rng):
    text = rng.choice(EFFECTS if rng.random() < 0.2 else PLAIN)
    return text.format(test=f"bool({rng.choice(TESTS)})", line=rng.randrange(10**6))


def indented(lines):
    return [f"    {line}" for line in lines]


def body(rng, depth):
    lines = []
    for _ in range(rng.randint(1, 3)):
        if depth and rng.random() < 0.3:
            jump = [rng.choice(["continue", "break", f"return {RESULT} + 1"])] * (rng.random() < 0.4)
            lines += [f"if {rng.choice(TESTS)}:", *indented(body(rng, depth - 1) + jump)]
            lines += ["else:", *indented(body(rng, 0))] * (rng.random() < 0.3)
        else:
            lines.append(statement(rng))
    return lines


def source(rng):
    lines = []
    for _ in range(rng.randint(1, 2)):
        loop = [*rng.choice(HEADS).split("\n"), *indented(body(rng, 1))]
        lines += [f"if {rng.choice(branching.TESTS[:5])}:", *indented(loop)] if rng.random() < 0.15 else loop
        lines += ["t = 0", statement(rng)][: rng.randint(1, 2)]
    return HEAD + "".join(f"        {line}\n" for line in [*lines, f"return {RESULT}"])
