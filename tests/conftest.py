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
# every few captures, which can take half of a test's time. torch 1.x keeps the default. There the traceback of a failed
# ONNX export makes later exports fail while it waits to be collected, also on stock torch.
if not torch.__version__.startswith("1."):
    gc.set_threshold(100_000)
# pytest adds its handlers to a logger that does not propagate. With a handler on this one, torch describes each step of
# an export, with its stack.
logging.getLogger("torch.__trace").propagate = True

# `make quick` leaves out the tests with one of these in their id, and any other with the mark `slow`.
SLOW = [
    # Those that start further interpreters, most of which import torch.
    "cli/test_activation.py",
    "cli/test_concurrency.py",
    "cli/test_doctor_crashes.py",
    "cli/test_encodings.py",
    "cli/test_package.py",
    "core/test_installer.py",
    "core/test_postponing.py",
    "test_example.py",
    "test_models.py",
    "test_language_models.py",
    "test_sweep.py",
    "test_torchlens.py",
    "test_doctor_is_",
    "test_the_published_models_output_is_real",
    "test_the_first_export_of_a_process",
    "test_the_log_is_silent_unless_asked_for",
    "test_status_and_run",
    "test_a_wrong_model_as_json",
    "test_numpy_is_optional",
    "test_an_extension_that_is_imported_during_a_trace",
    "test_fx_may_be_imported_later",
    "test_torchs_cached_tables_hold_its_own_objects",
    "test_an_op_that_the_model_keeps_passes_for_the_original",
    "runs_without_us",
    "needs_no_torchshims",
    # The default ONNX exporter takes a second for a small model, and torch.export as long for a larger one.
    "default_onnx",
    "dynamo",
    "::test_in_onnx",
    "::test_it_follows_in_onnx",
    "[export-",
    "test_export_arithmetic.py",
    "test_export_checks.py",
    "test_export_ops.py",
    "test_rules.py",
    "test_export_packed.py",
    "test_export_rnn.py",
    "test_export_views.py",
    "guards/test_exported.py",
    "test_attention.py",
    "test_axes_",
    "test_a_check_of_any_dtype",
    # The long sweeps.
    "test_torchs_own_samples",
    "test_quantization",
    "test_any_encoder",
    "verifier/test_aiming.py",
    "test_every_schema_with_a_scalar",
    "test_an_interrupt_at_any_call",
    "differential/test_guards.py::test_no_program",
    "differential/test_static.py",
    "differential/test_subjects.py",
    *(f"_with_shims[{route}" for route in ("saved", "closure", "onnx_unnamed", "symbolic", "scripted", "exported")),
    *(f"_as_on_stock[{route}" for route in ("saved", "traced", "onnx", "symbolic", "exported")),
]


def pytest_collectstart(collector):
    """Some modules draw their inputs as they are imported, which is before any fixture runs."""
    if isinstance(collector, pytest.Module):
        torch.manual_seed(0)


def pytest_itemcollected(item):
    if any(part in item.nodeid for part in SLOW):
        item.add_marker(pytest.mark.slow)


def pytest_report_header():
    return f"torch {torch.__version__}"


def pytest_configure():
    wanted = os.environ.get("EXPECT_TORCH")
    if wanted and not torch.__version__.startswith(wanted):
        raise pytest.UsageError(f"this run is for torch {wanted}, but found {torch.__version__}")


@pytest.fixture(autouse=True)
def stock_torch(monkeypatch, request):
    for name in "DISABLE", "GUARDS", "STATIC", "TRUST":
        monkeypatch.delenv(f"TORCHSHIMS_{name}", raising=False)
    if request.node.get_closest_marker("one_side"):
        monkeypatch.setenv("TORCHSHIMS_DISABLE", "branches")
    torchshims.uninstall()
    # The default ONNX exporter of torch 2.16 leaves its kernels for these in a cache, where later exports find them.
    for name in ("gru", "lstm") if hasattr(torch, "export") else ():
        getattr(torch.ops.aten, name).input._dispatch_cache.clear()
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
