"""Takes one model through every route and mode."""

import contextlib
import gc
import logging
import sys
import time
from functools import partial

import torch

from models import errors, judge, peer, processes, routes, stubs

SECONDS = 300


def warm_up():
    """Has torch load and set up its exporters once, which every cell would otherwise repeat."""
    import onnxruntime  # noqa: F401

    import torchshims.shims.table  # noqa: F401

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    model, example = torch.nn.Linear(2, 2).eval(), (torch.ones(3, 2),)
    routes.export(model, example, [[0]], contextlib.nullcontext())
    torch.onnx.export(model, example, dynamo=True, verbose=False)


def build(make):
    """The model with random weights, none of them so small that it hides a branch, and its inputs."""
    torch.manual_seed(0)
    model, inputs = make()
    with torch.no_grad():
        for weight in model.parameters():
            if weight.is_floating_point() and not weight.any():
                weight.normal_(0, 0.1)
        for layer in model.modules():
            if type(layer) in (torch.nn.Linear, torch.nn.Conv2d):
                usual = layer.weight[0].numel() ** -0.5
                if layer.weight.std() < 0.3 * usual:
                    layer.weight.normal_(0, usual)
    return model.eval(), inputs


def eager(model, inputs):
    """Eager's outputs. It raises where they would make a verdict meaningless."""
    stubs.used.clear()
    wanted = [judge.outputs(model, args) for args in inputs]
    if stubs.used:
        raise ValueError(f"the forward pass uses the stubs {sorted(stubs.used)}")
    for args, want in zip(inputs, wanted):
        if not all(output.isfinite().all() for output in want):
            raise ValueError("an output is not finite")
        if judge.difference(judge.outputs(model, args), want):
            raise ValueError("two eager runs on one input differ")
    if not judge.difference(judge.outputs(model, [arg.flip(0) for arg in inputs[0]]), wanted[0]):
        raise ValueError("the outputs do not depend on the input")
    return wanted


def cells(model, inputs, patches=None):
    """By route and mode. The model never runs in this process, so each cell gets it with no cache filled."""
    wanted = processes.isolated(partial(eager, model, inputs), SECONDS)

    def cell(route, mode):
        def action():
            return judge.cell(model, inputs, wanted, route, mode, patches() if mode == "peer" else None)

        start = time.monotonic()
        try:
            found = processes.isolated(action, SECONDS)
        except processes.Ended as error:
            found = judge.failed(str(error))
        return {**found, "seconds": round(time.monotonic() - start, 1)}

    found = {}
    for route in routes.ROUTES:
        with_peer = ["peer"] if patches and route in routes.BUILT_ON_EXPORT else []
        found[route] = {mode: cell(route, mode) for mode in ["stock", *with_peer, "default"]}
    return found


def row(entry, folder, peer_imports):
    """All that the page says of one model. This imports its package, so give it its own process."""
    sys.path.insert(0, str(folder))
    errors.packages = str(folder)
    model, inputs = build(entry.make)
    gc.freeze()  # or each cell's collector would walk, and so copy, all that it has inherited
    return {
        **entry.facts(),
        "shapes": [[list(arg.shape) for arg in args] for args in inputs],
        "cells": cells(model, inputs, peer_imports and partial(peer.patches, peer_imports, entry.package)),
    }
