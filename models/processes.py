"""Runs functions in forked processes, which start with everything imported and leave nothing behind."""

import multiprocessing
import os
import pickle
import time
import traceback
from multiprocessing.connection import wait

TOO_SLOW = "no result within"


class Ended(Exception):
    """The process crashed, or ran out of time."""


class Raised(Exception):
    """The function raised. The message is its traceback."""


class Child:
    def __init__(self, action):
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe(duplex=False)
        self.process = context.Process(target=_answer, args=(action, theirs))
        self.process.start()
        theirs.close()

    def result(self, seconds=None):
        try:
            if not self.pipe.poll(seconds):
                raise Ended(f"{TOO_SLOW} {seconds} seconds")
            returned, value = pickle.loads(self.pipe.recv_bytes())
        except EOFError:
            self.process.join()
            raise Ended(f"the process ended with status {self.process.exitcode}") from None
        finally:
            self.process.kill()
            self.process.join()
            self.pipe.close()
        if not returned:
            raise Raised(value)
        return value


def _answer(action, pipe):
    # Packages announce themselves, and torch prints whole graphs when a capture fails.
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    try:
        answer = True, action()
    except KeyboardInterrupt:
        return  # the parent got it too, and reports it once
    except BaseException:
        answer = False, traceback.format_exc()
    # Plain pickle, as torch makes multiprocessing send tensors through memory that would end with this process.
    pipe.send_bytes(pickle.dumps(answer))


def isolated(action, seconds):
    return Child(action).result(seconds)


def side_by_side(actions, jobs):
    """Runs a dict of functions, `jobs` at a time. Yields the key, the Child and the seconds of each as it ends."""
    waiting, running = list(actions), {}
    while waiting or running:
        while waiting and len(running) < jobs:
            key = waiting.pop(0)
            child = Child(actions[key])
            running[child.pipe] = key, child, time.monotonic()
        key, child, start = running.pop(wait(list(running))[0])
        yield key, child, time.monotonic() - start
