"""Random branches and loops are right or loud, lose no input that guards alone allow, and leave no mark.

DIFFERENTIAL_SEEDS works as in test_differential.py.
"""

import contextlib
import io
import random

import pytest

import torchshims
from tests import support
from tests.differential import branching, cases, looping
from tests.differential.plans import CHOSEN, chosen
from tests.shims.guards import routes
from tests.support import needs

pytestmark = support.where_applied("branches")


def marks(module, model, run):
    """What a call leaves behind."""
    random.seed(0)
    module.COUNTS["calls"], printed = 0, io.StringIO()
    with contextlib.redirect_stdout(printed):
        result = run()
    lines = {line for line in printed.getvalue().splitlines() if line.isdigit()}
    return result, (
        lines,
        set(model.seen),
        model.gain,
        bool(module.COUNTS["calls"]),
        random.random(),
        model.offset.item(),
    )


def verdicts(route, module, given, skip):
    """For each input: True if it is right, False if it raises. Also what the capture has left behind."""
    torchshims.uninstall()
    torchshims.install(skip=skip, strict=True)
    model, inputs = module.Model().eval(), [(each,) for each in given]
    try:
        captured, left = marks(module, model, lambda: route(model, *inputs))
    except Exception:
        return [False] * len(given), None
    found = []
    for x in given:
        want = module.Model()(x.clone())
        try:
            got = captured(x.clone())
        except Exception:
            found.append(False)
            continue
        support.same(got, want)
        found.append(True)
    return found, left


def judge(shim, route, seed, folder):
    """How many inputs are right, without this shim and with it."""
    programs = {"branches": branching, "loops": looping}[shim]
    rng = random.Random(seed)
    text, given = programs.source(rng), programs.inputs(rng)
    module = cases.imported(text, folder)
    try:
        before, left_before = verdicts(route, module, given, [shim])
        after, left = verdicts(route, module, given, [])
        assert all(now or not earlier for earlier, now in zip(before, after)), "an input is lost"
        assert left == left_before or left_before is None, "the other side has left a mark"
    except AssertionError as error:
        raise AssertionError(
            f"seed {seed}, on {tuple(given[0].shape)}: {error}\n{text[len(programs.HEAD) :]}"
        ) from None
    return sum(before), sum(after), len(given)


def unchecked(model, example, *others):
    """The model runs once for the graph that counts."""
    return support.reloaded(support.trace(model, tuple(support.copied(example)), check_trace=False))


@pytest.mark.parametrize(
    "route, seeds",
    [
        (unchecked, range(30)),
        (routes.onnx, range(100, 112)),
        pytest.param(routes.exported, range(200, 206), marks=needs("2.13")),
        pytest.param(routes.default_onnx, range(300, 302), marks=needs("2.13")),
    ],
)
@pytest.mark.parametrize("shim", ["branches", "loops"])
def test_random_programs(shim, route, seeds, folder):
    before, after, count = map(sum, zip(*(judge(shim, route, seed, folder) for seed in chosen(seeds))))
    # `while_loop` takes fewer of these programs than a trace does.
    share = 5 if shim == "loops" and route in (routes.exported, routes.default_onnx) else 3
    assert CHOSEN or after - before > (count - before) / share, f"too few {shim} are captured"
