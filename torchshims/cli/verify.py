"""Check that a captured model gives eager's result on inputs other than its example.

Shims are installed first; set TORCHSHIMS_DISABLE=1 to check stock torch. Exits with 0 when the
model is right, 1 when it is not, and 2 on a usage error.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Iterator

import torchshims
from torchshims.cli import output
from torchshims.cli.output import UsageError
from torchshims.core.aliases import Function, Passed


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="FILE_OR_MODULE:FACTORY",
        help="a function that returns (model, example_inputs), as in model.py:make or package.model:make",
    )
    parser.add_argument("--via", default="trace", choices=["trace", "script", "fx", "onnx", "export"])
    parser.add_argument("--rtol", type=float, help="relative tolerance")
    parser.add_argument("--atol", type=float, help="absolute tolerance")
    output.add_json_flag(parser)


def run(options: argparse.Namespace) -> int:
    torchshims.install()
    with _stdout_to_stderr():
        model, example = _made_by(options.target)
        try:
            from torchshims.verifier import check
            from torchshims.verifier.report import LEFT_OUT

            report = check(
                model, example, options.via, (), options.rtol, options.atol, torchshims._advice, output.progress
            )
        except (ImportError, TypeError, ValueError) as error:
            raise UsageError(str(error)) from None
    if options.json:
        print(report.to_json())
    else:
        if report.checks:
            checks = sorted(report.checks, key=lambda check: check.result == LEFT_OUT)
            rows = [[check.variation, check.result, check.detail[:90]] for check in checks]
            output.print_table(["variation", "result", "detail"], rows)
            print()
        print(report)
    return 0 if report.ok else 1


def _made_by(target: str) -> tuple[Function, Passed]:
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
    if not isinstance(made, (tuple, list)) or len(made) != 2:
        raise UsageError(f"{name}() must return (model, example_inputs), not {type(made).__name__}")
    return made[0], made[1]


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


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """What the model or torch prints must not end up in our JSON."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
