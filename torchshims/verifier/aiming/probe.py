"""What a capture has assumed, in a form that can be tried on any input."""

from __future__ import annotations

from typing import Callable, Collection, NamedTuple

from torchshims.capture.exits import Way
from torchshims.core.places import Place
from torchshims.verifier.inputs.arguments import Arguments


class Gauge(NamedTuple):
    """A comparison or a division on the way to a test. Its two operands show how far the test is from turning."""

    number: int
    is_division: bool


class Test(NamedTuple):
    place: Place
    way: Way | None  # None where one of torch's ops has asked, and not the model
    gauges: list[Gauge]
    is_on_values: bool = False


class Reading(NamedTuple):
    turned: list[int]  # the numbers of the tests that come out otherwise than on the example
    operands: dict[Gauge, tuple[float, float]]


class Probe(NamedTuple):
    tests: list[Test]  # in the order in which the model came to them
    read: Callable[[Arguments], Reading]
    harmless: Collection[Place] = ()  # where a value left that no input can change, or that was only printed


BLANK = Reading([], {})
NONE = Probe([], lambda arguments: BLANK)
