"""The runner behind `make models`, on tiny models of its own."""

import os
import sys
import time
from functools import partial

import pytest
import torch

from models import catalog, errors, findings, judge, measure, packages, page, peer, processes, run, stubs
from models.inputs import Call
from tests.support import ROOT, extra, needs, torch_in

pytestmark = needs("2.8", "2.16")  # stock torch 2.16 has no public jit.trace


@pytest.fixture(autouse=True)
def onnx_tools():
    extra("onnxscript", "2.8.0", "2.13.0")


def tiny(function):
    return Call(torch.nn.Identity(), lambda _, x: function(x)).eval(), [(torch.randn(n, 2),) for n in (3, 4, 5)]


def looped(x):
    for step in range(x.size(0)):
        x = x + step
    return x


def cell(function, mode="stock", route="trace"):
    model, inputs = tiny(function)
    return processes.isolated(partial(judge.cell, model, inputs, measure.eager(model, inputs), route, mode), 120)


def row(title, **verdicts):
    cells = {mode: {**judge.failed("why"), "verdict": verdict} for mode, verdict in verdicts.items()}
    for found in cells.values():
        found["inputs"] = [[found["verdict"], "why"]]
    return {"title": title, "package": "local 1.0", "unseen": False, "cells": {"trace": cells}}


@pytest.mark.parametrize(
    "function, verdict",
    [
        (lambda x: x * 2, "right"),
        (lambda x: x / len(x), "WRONG"),
        (lambda x: x[: len(x)], "WRONG"),
        (lambda x: x.view(len(x), 2), "refuses"),
        (lambda x: 1 / 0 if torch.jit.is_tracing() else x, "fails"),
    ],
)
def test_the_verdicts_are_told_apart(function, verdict):
    assert cell(function)["verdict"] == verdict


def test_a_difference_in_count_shape_dtype_or_value_is_seen():
    ones = torch.ones(2)
    assert judge.difference([ones + 1e-5], [ones]) is None
    for got in ([ones, ones], [ones[:1]], [ones.double()], [ones * 1.01], [ones * float("nan")]):
        assert judge.difference(got, [ones])


def test_the_shims_that_acted_are_collected():
    assert cell(lambda x: x / len(x), "default")["shims"] == ["size-builtins"]
    assert cell(lambda x: x * 2, "default")["shims"] == []


@pytest.mark.one_side
def test_the_page_has_every_route_and_the_cause(monkeypatch):
    monkeypatch.setattr(errors, "packages", str(ROOT))
    measure.warm_up()
    cells = measure.cells(*tiny(looped))
    text = page.render([{"title": "Loop", "package": "local 1.0", "unseen": True, "cells": cells}], "no such module")
    (line,) = [line.replace("&nbsp;", " ") for line in text.splitlines() if line.startswith("| Loop |")]
    # On torch 2.9, stock's program cannot run at all, as the catalogue's wrapper takes `*args`.
    assert f"| **W** R | **W** R | {'F' if torch_in('2.9', '2.10') else 'R'} R |" in line
    assert "tests/test_models.py:" in line and "`for step in range(x.size(0)):` assumes the value 3" in line
    assert "| Of 1 models | stock | peer | default |" in text
    assert "could not be imported in this run:** `no such module`" in text
    assert str(ROOT) not in text and sys.prefix not in text


def test_what_the_shims_lose_is_counted():
    worse = row("worse", stock="right", default="refuses")
    silent = row("silent", stock="fails", default="WRONG")
    rows = [worse, silent, row("loud", stock="WRONG", default="refuses")]
    assert findings.made_worse(rows) == [(worse, "trace")]
    assert findings.made_silent(rows) == [(silent, "trace")]


def test_an_error_is_one_line_without_folders():
    error = RuntimeError('failed at "/build/torch/csrc/ir.cpp":6, sorry. Please report it.\nMore text')
    assert errors.describe(error) == 'failed at "ir.cpp":6, sorry'


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x: torch.ones(2), "do not depend on the input"),
        (lambda x: x + torch.rand(2), "two eager runs"),
        (lambda x: x / 0, "not finite"),
        (lambda x: stubs.load("absent", stubbed="absent").helper()(x), "uses the stubs"),
    ],
)
def test_a_model_that_proves_nothing_gets_no_verdict(function, message):
    with pytest.raises(processes.Raised, match=message):
        measure.cells(*tiny(function))


def test_a_model_that_cannot_be_set_up_is_reported(monkeypatch, tmp_path, capsys):
    def broken():
        raise ImportError("a pin is missing")

    monkeypatch.setattr(run, "RESULTS", tmp_path)
    monkeypatch.setattr(packages, "install", lambda group, cache: tmp_path)
    assert run.measure_all([catalog.Entry(broken, "local", "Broken", "local")], 1, tmp_path, None) == ["broken"]
    assert "a pin is missing" in capsys.readouterr().out and not list(tmp_path.iterdir())


def test_a_crash_and_a_hang_end_only_their_cell():
    with pytest.raises(processes.Ended, match="status 3"):
        processes.isolated(lambda: os._exit(3), 60)
    with pytest.raises(processes.Ended, match="no result"):
        processes.isolated(lambda: time.sleep(60), 0.1)


def test_a_missing_peer_is_a_reason_and_no_error(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnx_diagnostic", None)
    assert peer.obstacle(tmp_path).startswith("ModuleNotFoundError")


def test_at_least_30_models_have_a_pinned_package_and_a_name_of_their_own():
    assert len({entry.facts()["name"] for entry in catalog.ENTRIES}) == len(catalog.ENTRIES) >= 30
