"""The user's mistakes, as errors of their own kind, and torch's errors in a few words."""

from __future__ import annotations

import itertools
import os
import re
import signal
import traceback
from typing import Iterator

from torchshims.capture.conditions import exported
from torchshims.core import frames, places
from torchshims.core.aliases import Node
from torchshims.core.places import Place

_BOILERPLATE = re.compile(
    r"\x1b\[[\d;]*m"  # colours
    r"|^.*INTERNAL ASSERT FAILED at .*?report a bug to PyTorch\. *"
    r"|\[ONNXRuntimeError\] : \d+ : \w+ : (Non-zero status code returned while running )?|Status Message: "
    r"|\S+\.(?:cpp|cc|h):\d+ (?:[\w:<>,*& ]+\(.*?\)(?: const)? (?:\[with .*?\] )?)?"  # a C++ file, and its function
    r"|\s*(?:See https?:|For (?:more|further) |To debug|Exception raised from).*"
    r"|\s*Please (?:feel free|open|report|submit|file).*"
    r"|\s*(?:\[Caused by the value|This could be because the operator).*"
    r"| \(of Python compilation unit at: \w+\)"
)
_NUMBERS = r"(?:[-+.,\d\s\[\]ej]|nan|inf|True|False)"
_DUMPS = {  # and what stands for each
    r"(?s)Tracer cannot infer type of .*\n:": "Tracer cannot infer a type: ",  # The cause comes behind the whole value.
    r"(?s)(output \d+) \(.*?\) (?=of traced region)": r"\1 ",
    rf"\b(tensor|array)\(\[{_NUMBERS}*\]": r"\1(...",
    rf"\[{_NUMBERS}{{60,}}\]": "[...]",  # A list as short as a shape is part of the cause.
}
_LONGEST = 1000  # characters, which only a listing exceeds


class Mistake(Exception):
    """Something that the caller can mend. Any other error that leaves `verify` is ours."""


class BadValue(Mistake, ValueError):
    pass


class BadType(Mistake, TypeError):
    pass


class Missing(Mistake, ImportError):
    pass


def chain(error: BaseException) -> list[BaseException]:
    """The error, and then what it was raised from."""
    found = [error]
    while found[-1].__cause__ is not None and found[-1].__cause__ not in found:
        found.append(found[-1].__cause__)
    return found


def is_ours(error: BaseException) -> bool:
    """Whether a slip of this package's own has raised it, as against a refusal that it passes on."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    is_slip = isinstance(error, (AttributeError, LookupError, NameError))
    return is_slip and last.filename.startswith(os.path.dirname(__file__) + os.sep)


def pass_on_signal(error: BaseException) -> None:
    """Raise it again if a signal's handler has raised it. That is the host's own deadline, and not the model."""
    numbers = (each for each in signal.Signals if each.name.startswith("SIG"))  # Windows also lists CTRL_C_EVENT.
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in numbers}
    if any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error


def full_text(error: BaseException) -> str:
    return "\n".join(map(str, chain(error)))


def without_dumps(text: str) -> str:
    """The values of a tensor would crowd out the cause."""
    for dump, short in _DUMPS.items():
        text = re.sub(dump, short, text)
    return text


def brief(error: BaseException) -> str:
    """The cause, on one line."""
    if type(error).__module__.startswith("torch.onnx"):  # it says which step failed, and whom to tell
        error = chain(error)[-1]
    error = next((each for each in chain(error) if type(each).__name__ != "PassError"), error)
    # Where a module's function does not compile, the compiler first says that the attribute is missing.
    text = without_dumps(str(error)).rpartition("The error stack is reproduced here:")[2].strip()
    if text.startswith("The following operation failed"):  # TorchScript puts the cause last, behind a traceback
        text = re.split(r"\n[\w.]+(?:Error|Exception): ", text)[-1]
    opening = re.split(r'\n\s*\n(?!\w+::)|\n\s*File "', text)[0]
    words = " ".join(_BOILERPLATE.sub("", line) for line in opening.splitlines()).split()
    cause = " ".join(words).rstrip(":")
    return f"{type(error).__name__}: {cause[:_LONGEST]}{' ...' * (len(cause) > _LONGEST)}"


def users_place(error: BaseException) -> Place | None:
    """The innermost line of the user's behind an error, whether the model was still running or not."""
    return next((place for place in _places(error) if frames.is_users(place[0])), None)


def _places(error: BaseException) -> Iterator[Place]:
    stack = [step for each in chain(error) for step in traceback.walk_tb(each.__traceback__)][::-1]
    for frame, line in stack:
        if not frames.is_generated(frame):
            yield frame.f_code.co_filename, line
    for frame, _ in stack:  # an exporter was translating a node, which knows where it came from
        node = frame.f_locals.get("node", frame.f_locals.get("n"))
        if type(node).__module__ == "torch.fx.node":
            yield exported.line_of(node)
        elif hasattr(type(node), "sourceRange"):
            yield from users_places_of(node)
    for file, line in re.findall(r'File "([^<].*?)", line (\d+)', full_text(error)):  # as the script compiler says it
        yield file, int(line)


def users_places_of(node: Node) -> list[Place]:
    """Of a traced node, innermost first."""
    inside = itertools.takewhile(_is_inside, places.of_node(node))
    return [place for place in inside if frames.is_users(place[0])]


def _is_inside(step: Place) -> bool:
    """The frames further out than the one that starts the capture are those of our caller."""
    return not step[0].startswith(os.path.join(os.path.dirname(__file__), "trial.py"))
