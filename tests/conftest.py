import gc
import logging
import os
import random
import threading
import warnings

import pytest
import torch

import torchshims

torch.set_num_threads(1)
# Each capture makes thousands of wrappers. At the default threshold, that has the collector walk all of torch's objects
# every few captures, which can take half of a test's time.
gc.set_threshold(100_000)
# pytest adds its handlers to a logger that does not propagate. With a handler on this one, torch describes each step of
# an export, with its stack.
logging.getLogger("torch.__trace").propagate = True


def pytest_report_header():
    return f"torch {torch.__version__}"


def pytest_configure():
    wanted = os.environ.get("EXPECT_TORCH")
    if wanted and not torch.__version__.startswith(wanted):
        raise pytest.UsageError(f"this run is for torch {wanted}, but found {torch.__version__}")


@pytest.fixture(autouse=True)
def stock_torch(monkeypatch):
    monkeypatch.delenv("TORCHSHIMS_DISABLE", raising=False)
    monkeypatch.delenv("TORCHSHIMS_GUARDS", raising=False)
    torchshims.uninstall()
    torch.manual_seed(0)
    random.seed(0)
    died = []
    monkeypatch.setattr(threading, "excepthook", died.append, raising=False)  # Python 3.7 has none
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", torchshims.ShimWarning)
        yield
    failed = [record for record in torchshims.status() if record.state == "failed"]
    torchshims.uninstall()
    assert not failed and not died
    assert not [str(warning.message) for warning in seen if warning.category is torchshims.ShimWarning]
