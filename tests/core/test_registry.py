import warnings

import pytest
import torch

import torchshims
from tests.support import follows, states
from torchshims.capture import tracing
from torchshims.core.shim import Shim
from torchshims.shims import SHIMS


@pytest.fixture
def declare(monkeypatch):
    yield lambda apply: monkeypatch.setitem(SHIMS, "faulty", Shim("faulty", "", apply, None))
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
    assert "moved_away" in torchshims.status()[-1].reason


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
    assert states()["faulty"] == "failed"


def test_an_unreadable_version(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "vendor build")
    (message,) = shim_warnings(torchshims.install)
    assert "vendor build" in message and set(states().values()) == {"failed"}
    torchshims.uninstall()


def test_calls_add_up():
    torchshims.install(only=[])
    assert set(states().values()) == {"disabled"}
    torchshims.install(only=["pad-length"])
    torchshims.install(skip=["pad-length"])
    assert set(states().values()) <= {"applied", "not-needed"}
