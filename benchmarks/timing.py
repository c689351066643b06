"""Times two things in turns, so that a drift of the machine hits both."""

import gc
import statistics
import time


def ratio(ours, base, rounds):
    """The median over rounds of ours / base. Each is a function that returns the call to time."""

    def seconds(prepare):
        call = prepare()
        gc.collect()
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    seconds(ours), seconds(base)
    pairs = []
    for _ in range(rounds // 2):  # each goes first as often as the other
        a, b, c, d = map(seconds, (ours, base, base, ours))
        pairs += [(a, b), (d, c)]
    base_time = statistics.median(b for _, b in pairs)
    return f"{statistics.median(a / b for a, b in pairs):.2f}x  (of {base_time * 1000:.1f} ms)"


def repeated(count, function, *args):
    def call():
        for _ in range(count):
            function(*args)

    return call
