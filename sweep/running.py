"""Judges ops in forked processes, since an exporter or onnxruntime may crash on one."""

import collections
import multiprocessing.connection
import os
import re
import signal

import torch

import torchshims
from sweep import judge, samples

_MOST_SECONDS = 120


def _work(pipe, options):
    with open(os.devnull, "w") as nowhere:  # The exporters also write from C++.
        for descriptor in 1, 2:
            os.dup2(nowhere.fileno(), descriptor)
    torch.set_num_threads(1)
    if not options.stock:
        torchshims.install(strict=True)
    for name in iter(pipe.recv, None):
        signal.alarm(_MOST_SECONDS)  # That ends the process.
        pipe.send(judge.of_op(name, options))


def verdicts(options):
    """By op: its verdict and the cause."""
    waiting = collections.deque(name for name in samples.ops() if re.search(options.only, name))
    context, busy, found = multiprocessing.get_context("fork"), {}, {}

    def hand_out(pipe):
        name = waiting.popleft() if waiting else None
        pipe.send(name)
        busy.update({pipe: name} if name else {})

    while waiting or busy:
        while waiting and len(busy) < options.jobs:
            ours, theirs = context.Pipe()
            context.Process(target=_work, args=(theirs, options), daemon=True).start()
            theirs.close()
            hand_out(ours)
        for pipe in multiprocessing.connection.wait(busy):
            name = busy.pop(pipe)
            try:
                found[name] = pipe.recv()
            except EOFError:
                found[name] = judge.LOUD, "the process has crashed, or has run out of time"
            else:
                hand_out(pipe)
    return {name: found[name] for name in sorted(found) if found[name]}
