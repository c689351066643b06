import importlib
import sys
import warnings

import pytest
import torch

import torchshims
from tests.support import follows, states
from torchshims.capture import tracing
from torchshims.core.shim import Late, Shim
from torchshims.shims.table import SHIMS


@pytest.fixture
def declare(monkeypatch):
    yield lambda apply, **more: monkeypatch.setitem(SHIMS, "faulty", Shim("faulty", "", apply, None, **more))
    torchshims.uninstall()


def half_done(patches):
    patches.set(torch, "half_done", 1)
    patches.wrap(torch, "moved_away", None)


def shim_warnings(action):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        action()
        action()
    return [str(w.message) for w in seen if w.category is torchshims.ShimWarning]


def test_a_failure_is_rolled_back_and_warns_once(declare):
    declare(half_done)
    (message,) = shim_warnings(torchshims.install)
    assert "faulty" in message and "moved_away" in message
    assert not hasattr(torch, "half_done")
    assert (states()["faulty"], states()["pad-length"]) == ("failed", "applied")
    assert "moved_away" in torchshims.status()[-2].reason


def test_strict_raises(declare):
    declare(half_done)
    with pytest.raises(torchshims.ShimError, match="moved_away"):
        torchshims.install(strict=True)
    assert not hasattr(torch, "half_done")


def test_a_moved_target_of_a_swap_shows_at_install(declare):
    declare(lambda patches: tracing.during(patches, half_done))
    assert len(shim_warnings(torchshims.install)) == 1
    assert states()["faulty"] == "failed" and not hasattr(torch, "half_done")


def test_a_repair_that_raises_leaves_the_trace_alone(declare):
    declare(lambda patches: tracing.after(patches, lambda graph: 1 / 0))
    torchshims.install()
    assert len(shim_warnings(lambda: follows(lambda x: x + 1, (torch.ones(1),), (torch.randn(2),)))) == 1
    assert states()["faulty"] == "applied"


def test_a_wrapper_that_raises_inside_an_op_leaves_the_trace_alone(declare):
    def faulty(call, x):
        return x.mm(x)  # the tracer is in the middle of this op when it raises

    declare(lambda shim: tracing.during(shim, lambda swaps: swaps.wrap_method(torch.Tensor, "neg", faulty)))
    torchshims.install()
    assert len(shim_warnings(lambda: follows(lambda x: x.neg() + 1, (torch.ones(1),), (torch.randn(2),)))) == 1
    assert states()["faulty"] == "applied"


def test_verify_passes_a_warning_on(declare):
    declare(lambda patches: tracing.after(patches, lambda graph: 1 / 0))
    torchshims.install()
    with pytest.warns(torchshims.ShimWarning, match="faulty"):
        report = torchshims.verify(lambda x: x + 1, torch.ones(2))
    assert report.ok and "ZeroDivisionError" in str(report)


@pytest.fixture
def late(tmp_path, monkeypatch):
    (tmp_path / "late_part.py").write_text("def target(): pass")
    monkeypatch.syspath_prepend(str(tmp_path))
    yield lambda name: lambda patches: patches.wrap(sys.modules["late_part"], name, None)
    sys.modules.pop("late_part", None)


def test_a_shim_waits_until_it_has_patched(declare, late):
    declare(late("target"), waits_for=Late("late_part"))
    torchshims.install()
    assert states()["faulty"] == "waiting"
    assert hasattr(importlib.import_module("late_part").target, "__wrapped__") and states()["faulty"] == "applied"


def test_a_late_target_that_is_missing_fails_without_breaking_the_import(declare, late):
    declare(late("moved_away"), waits_for=Late("late_part"))
    torchshims.install()
    (message,) = shim_warnings(lambda: importlib.import_module("late_part"))
    assert "moved_away" in message and states()["faulty"] == "failed"


@pytest.mark.parametrize("module", ["late_part", "torch.moved_away", "torch.moved_away.part"])
def test_strict_does_not_wait(declare, late, module):
    declare(late("moved_away"), waits_for=Late(module))
    with pytest.raises(torchshims.ShimError, match="moved_away"):
        torchshims.install(strict=True)


def test_an_unreadable_version(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "vendor build")
    (message,) = shim_warnings(torchshims.install)
    assert "vendor build" in message and set(states().values()) == {"failed"}
    torchshims.uninstall()


def test_calls_add_up():
    torchshims.install(only=[], guards=False)
    assert set(states().values()) == {"disabled"}
    torchshims.install(only=["pad-length"])
    torchshims.install(skip=["pad-length"])
    assert set(states().values()) <= {"applied", "waiting", "not-needed"}
