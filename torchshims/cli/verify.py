"""Check that a captured model gives eager's result on inputs other than its example.

Shims are installed first; set TORCHSHIMS_DISABLE=1 to check stock torch. Exits with 0 when the
model is right, 1 when it is not, 2 on a usage error, and 3 on an error of torchshims' own.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import importlib.util
import io
import os
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Callable, Iterator, Sequence

import torchshims
from torchshims.cli import output, streams
from torchshims.cli.output import UsageError
from torchshims.core.aliases import Function, Passed

if TYPE_CHECKING:
    from torchshims.verifier.report import Report

_ENTRY = r"\s*([^:,]+?)\s*:((?:\s*-?\d+\b\s*,?)*)\s*"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "target",
        metavar="FILE_OR_MODULE:FACTORY",
        help="a function that returns (model, example_inputs) and perhaps kwargs, as in model.py:make",
    )
    add("--via", default="trace", choices=["trace", "script", "fx", "onnx", "onnx-dynamo", "export"])
    add("--captured", metavar="PATH", help="check this .pt, .onnx or .pt2 file, and make no capture")
    add(
        "--dynamic",
        metavar="NAME:AXES",
        action="append",
        help="axes that will vary, as in x:0 or x:0,1, once for each input. All others are fixed.",
    )
    add("--opset", type=int, help="for the ONNX routes")
    add("--save", metavar="PATH", help="write the capture there, if it is ok")
    add("--save-failure", metavar="PATH", help="write (args, kwargs) of the first failure there, for torch.load")
    add("--rtol", type=float, help="relative tolerance")
    add("--atol", type=float, help="absolute tolerance")
    add("--timeout", metavar="SECONDS", type=float, help="leave out a variation that takes longer")
    add("--memory", metavar="BYTES", type=float, help="leave out a variation that needs more, as in 8e9")
    add("--verbose", action="store_true", help="show each input as it is tried, and what torch and the model log")
    output.add_json_flag(parser)


def run(options: argparse.Namespace) -> int:
    dynamic = None if options.dynamic is None else _axes(options.dynamic)
    torchshims.install()
    with streams.stdout_to_stderr():
        made = _made_by(options.target)
        try:
            with contextlib.nullcontext(output.progress) if options.verbose else streams.quietly() as progress:
                report = _verified(options, *made, dynamic=dynamic, progress=progress)
        except UsageError:
            raise
        except Exception:
            traceback.print_exc()
            output.progress("torchshims verify: this is a fault of torchshims, and says nothing about the model")
            return 3
    print(report.to_json() if options.json else report)
    return 0 if report.ok else 1


def _verified(
    options: argparse.Namespace,
    model: Function,
    example: Passed,
    kwargs: Passed = None,
    *,
    dynamic: Passed,
    progress: Callable[[str], None],
) -> Report:
    with _blaming("importing torch"):
        import torch

    from torchshims.verifier import check, errors
    from torchshims.verifier.request import Request
    from torchshims.verifier.routes import saving

    flags = {name: getattr(options, name) for name in "via rtol atol captured opset save timeout memory".split()}
    try:
        target = None if options.save_failure is None else saving.target(options.save_failure)
        for flag in "captured", "save":
            if flags[flag] and target == Path(os.path.realpath(os.path.expanduser(flags[flag]))):
                raise UsageError(f"--save-failure would overwrite the file of --{flag}")
        asked = Request(model, example, kwargs=kwargs, dynamic=dynamic, **flags)
        report = check(asked, torchshims._advice, progress)
        if target and report.failures:
            file = io.BytesIO()
            with _blaming("saving the input that fails"):
                torch.save(report.replay(), file)
            saving.write(target, file.getvalue())
    except errors.Mistake as error:
        raise UsageError(str(error)) from None
    return report


def _axes(flags: list[str]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for flag in flags:
        # The comma that parts two axes may part two inputs too, as in x:0,mask:0.
        entries = re.findall(_ENTRY, flag)
        if not entries or re.sub(_ENTRY, "", flag):
            raise UsageError(f"--dynamic takes an input's name and its axes, as in x:0 or x:0,1, not {flag!r}")
        for name, axes in entries:
            found.setdefault(name, []).extend(map(int, re.findall(r"-?\d+", axes)))
    return found


def _made_by(target: str) -> Sequence[Passed]:
    source, _, name = target.rpartition(":")
    if not source or not name.isidentifier():
        raise UsageError(f"{target!r} should name a function, as in model.py:make or package.model:make")
    is_file = source.endswith(".py") or os.sep in source
    if is_file and not os.path.isfile(source):
        raise UsageError(f"there is no file {source}")
    with _blaming(f"importing {source}"):
        sys.path.insert(0, os.getcwd())
        module = _load(Path(source).resolve()) if is_file else importlib.import_module(source)
    if not callable(getattr(module, name, None)):
        raise UsageError(f"{source} has no function {name}")
    with _blaming(f"{name}()"):
        made = getattr(module, name)()
    if not isinstance(made, (tuple, list)) or len(made) not in (2, 3):
        found = f"{len(made)} items" if isinstance(made, (tuple, list)) else type(made).__name__
        raise UsageError(f"{name}() must return (model, example_inputs), and may add kwargs, not {found}")
    return made


def _load(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))  # as for a script, so that it finds its neighbours
    name = path.stem if path.stem.isidentifier() and path.stem not in sys.modules else "torchshims_target"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


@contextlib.contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:  # an exit status of theirs must not pass for ours
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = (
            ""
            if frame.filename.startswith("<") or frame.filename == __file__
            else f" at {frame.filename}:{frame.lineno}"
        )
        raise UsageError(f"{what} failed{place}: {type(error).__name__}: {error}") from None
