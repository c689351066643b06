"""Turns an error into one short line, with no path of this machine in it."""

import linecache
import os
import re
import sys
import traceback

GUARD = "guard: "
LENGTH = 140
# The folder with the models' packages, set by whoever puts it on sys.path.
packages = None

REWRITES = [
    (r"^RuntimeError: ", ""),
    (r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "onnxruntime: "),
    (r"Non-zero status code returned while running (\w+) node\. Name:'.*?' Status Message:", r"\1:"),
    (r"\S+\.(?:cc|h):\d+ .*?\)(?: const)?(?: \[with .*?\])?(?= )", ""),  # onnxruntime's own file and function
    (r"\S+\.(?:cc|h):\d+ \w+ ", ""),
    (r"(?<![\w./])/(?:[\w.+-]+/)+", ""),  # the folders of an absolute path
    (r"(?<=requested shape)\. Input shape:", ": input shape:"),
    (r"(?<=:)\s+\S+ [<=>]+ \S+ was false\. +(?=\w)", " "),
    (
        r"Got invalid dimensions for input: (\w+) .*?index: (\d+) Got: (\d+) Expected: (\d+).*",
        r"axis \2 of \1 is fixed at \4",
    ),
    (r"\s*\(unhinted: .*", ""),
    (r"\bargs_(\d)", r"input\1"),
]


def describe(error):
    guard = re.search(r"torchshims guard: at (\S+):(\d+) (.*?), which does not hold", str(error), re.DOTALL)
    if guard:
        name, line, rest = guard.groups()
        return f"{GUARD}at {_in_package(name, int(line), rest)}:{line} {rest}"
    error = _root(error)
    place = _place(error)
    return _message(error) + (f" (at {place})" if place else "")


def _relative(file):
    return os.path.relpath(file, packages) if packages and file.startswith(packages + os.sep) else None


def _in_package(name, line, quote):
    """A guard gives only a base name, such as `__init__.py`. The file is the loaded one that has the quoted line."""
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        if os.path.basename(file) == name and _relative(file):
            code = linecache.getline(file, line).strip()[:60]
            if code and code in quote:
                return _relative(file)
    return name


def _root(error):
    """The default ONNX exporter wraps each error in a page of advice."""
    while error.__cause__ and type(error).__module__.startswith("torch.onnx._internal.exporter"):
        error = error.__cause__
    return error


def _place(error):
    """The innermost line of the model's package. TorchScript gives its lines in the text, innermost first."""
    frames = [(frame.filename, frame.lineno) for frame in reversed(traceback.extract_tb(error.__traceback__))]
    for file, line in frames + re.findall(r"(/\S+\.py)[(:](\d+)", str(error)):
        if _relative(file):
            return f"{_relative(file)}:{line}"
    return None


def _message(error):
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    text = lines[0]
    if "TorchScript interpreter" in text:
        text = lines[-1]
    elif "ONNXRuntimeError" in text:
        text = " ".join(lines)
    for pattern, replacement in REWRITES:
        text = re.sub(pattern, replacement, text)
    text = re.split(r"(?<=[a-z0-9)'])\. +(?=[A-Z])", " ".join(text.split()))[0].rstrip(".")
    return text if len(text) <= LENGTH else text[: LENGTH - 3] + "..."
