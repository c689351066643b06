"""What the tests share."""

import importlib.util
import io
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import torchshims
from torchshims.capture import jit, onnx_runtime
from torchshims.core.shim import Shim
from torchshims.shims.table import SHIMS

ROOT = Path(__file__).resolve().parent.parent
trace, script = jit.function("trace"), jit.function("script")
load = getattr(torch.jit, "load", None) or torch.jit._serialization.load


def torch_in(since="1.0", before=None):
    return Shim("", "", None, None, since, before).covers(torch.__version__)


def needs(since="1.0", before=None):
    return pytest.mark.skipif(not torch_in(since, before), reason=f"for torch {since} to before {before}")


one_side = pytest.mark.one_side


def where_applied(name):
    return needs(SHIMS[name].since, SHIMS[name].before)


def extra(module, *releases):
    """Skip without this package, except in the tox environments that must have it: those of `releases`, or else all."""
    if importlib.util.find_spec(module) is None:
        in_tox = os.environ.get("EXPECT_TORCH")
        assert not in_tox or (releases and in_tox not in releases), f"{module} is missing"
        pytest.skip(f"needs {module}")


def install(*names, guards=None):
    """A test of what stays the example's, as on stock torch, needs `guards=False`. They refuse the other inputs."""
    torchshims.install(only=names or None, strict=True, guards=guards)


def states():
    return {record.name: record.state for record in torchshims.status()}


def leaves(value):
    if isinstance(value, (tuple, list)):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def is_close(got, want, rtol=0.0, atol=1e-5):
    """Integers and bools have to be equal. `atol` is for a result of size 1 or more, and shrinks with a smaller one."""
    if getattr(want.dtype, "is_complex", False):
        return is_close(torch.view_as_real(got), torch.view_as_real(want), rtol, atol)
    if not want.dtype.is_floating_point:
        return torch.equal(got, want)
    got, want = got.detach().double(), want.detach().double()
    sizes = want.abs().reshape(-1)
    sizes = sizes[sizes < float("inf")]
    scale = min(float(sizes.max()), 1.0) if len(sizes) else 1.0
    return torch.allclose(got, want, rtol=rtol, atol=atol * scale, equal_nan=True)


def same(got, want):
    got, want = leaves(got), leaves(want)
    assert [each is None for each in got] == [each is None for each in want]
    for g, w in zip(got, want):
        if w is not None:
            assert (g.shape, g.dtype) == (w.shape, w.dtype)
            assert is_close(g, w), (g, w)


def copied(args):
    return [arg.clone() if isinstance(arg, torch.Tensor) else arg for arg in args]


def reloaded(captured):
    save = getattr(torch.jit, "save", None) or torch.jit._serialization.save
    file = io.BytesIO()
    save(captured, file)
    return load(io.BytesIO(file.getvalue()))


def to_onnx(model, example, **options):
    """The file that the TorchScript-based exporter writes, parsed."""
    extra("onnx")
    import onnx

    file = io.BytesIO()
    torch.onnx.export(model, example, file, **options, **({"dynamo": False} if torch_in("2.5") else {}))
    return onnx.load_from_string(file.getvalue())


def agrees(captured, model, *others):
    """Each input three times, as the executor optimises only after profiling."""
    for args in others:
        for _ in range(3):
            same(captured(*copied(args)), model(*copied(args)))


def follows(model, example, *others):
    """A trace on `example` gives eager's result on `others`, also after save and load."""
    traced = trace(model, tuple(copied(example)))
    agrees(traced, model, *others)
    if torch_in("1.4"):
        agrees(reloaded(traced), model, *others)


def moving_axes(example, others):
    """For each argument, the axes on which another input differs from the example."""
    return [
        [
            axis
            for axis in range(tensor.dim())
            if any(other[place].shape[axis] != tensor.shape[axis] for other in others)
        ]
        for place, tensor in enumerate(example)
    ]


def via_onnx(model, example, *others, opset=None):
    """Like `follows`, through the TorchScript-based exporter."""
    extra("onnxruntime")
    dynamic = {(place, axis) for place, axes in enumerate(moving_axes(example, others)) for axis in axes}
    wrapped = Wrapped(model)
    wrapped.training = getattr(model, "training", True)  # the exporter gives this mode to all children afterwards
    agrees(onnx_runtime.export(wrapped, copied(example), dynamic, opset), model, example, *others)


def dynamic_shapes(example, others):
    return (tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in moving_axes(example, others)),)


def for_export(model, example, others):
    """A module, and its dynamic shapes. On torch 2.9, `*args` would add the fault of `export-varargs` to every test."""
    shapes = dynamic_shapes(example, others)
    if not torch_in("2.9", "2.10"):
        return Wrapped(model), shapes
    names = ", ".join(f"args_{place}" for place in range(len(example)))
    forward = eval(f"lambda self, {names}: self.function({names})")
    return type("Named", (Wrapped,), {"forward": forward})(model), shapes and shapes[0]


def exported(model, example, *others):
    module, shapes = for_export(model, example, others)
    return torch.export.export(module, tuple(copied(example)), dynamic_shapes=shapes, strict=False)


def via_export(model, example, *others):
    """Like `follows`, through `torch.export`."""
    program, file = exported(model, example, *others), io.BytesIO()
    agrees(program.module(), model, example, *others)
    torch.export.save(program, file)
    agrees(torch.export.load(io.BytesIO(file.getvalue())).module(), model, example, *others)


def to_default_onnx(model, example, *others, **options):
    if not torch_in("2.8"):
        pytest.skip("the shims serve the default ONNX exporter from torch 2.8")
    extra("onnxscript")
    (module, shapes), names = for_export(model, example, others), [f"input{place}" for place in range(len(example))]
    options.update(dynamo=True, dynamic_shapes=shapes, input_names=names, verbose=False)
    return torch.onnx.export(module.eval(), tuple(copied(example)), **options).model_proto


def via_default_onnx(model, example, *others, **options):
    """Like `follows`, through the ONNX exporter that is built on `torch.export`."""
    content = to_default_onnx(model, example, *others, **options).SerializeToString()
    agrees(onnx_runtime.Session(content, [f"input{place}" for place in range(len(example))]), model, example, *others)


def randn(*shapes):
    """One input for each shape, which may be a bare length."""
    return [(torch.randn(shape),) for shape in shapes]


def repairs(name, case, error=(AssertionError, RuntimeError), match=None):
    """`case` fails on stock torch, passes with this shim alone and with all, and fails after undo."""
    assert error is not Exception, "name the failure"
    with pytest.raises(error, match=match):
        case()
    install(name)
    case()
    install()
    case()
    assert "failed" not in states().values()
    torchshims.uninstall()
    with pytest.raises(error, match=match):
        case()


def in_threads(*jobs):
    """Run each job on a thread of its own. Their errors are raised here."""
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]


def run(*command, cwd=None, **variables):
    """Run a command that can import this checkout's package."""
    env = dict(os.environ, PYTHONPATH=str(ROOT), OMP_NUM_THREADS="1")
    env.update(variables)
    return subprocess.run(
        [str(part) for part in command], cwd=cwd, env=env, capture_output=True, text=True, timeout=300
    )


def python(code, *options, **variables):
    """Run code in a fresh interpreter, which has to succeed."""
    # The collector would spend much of so short a life on walking torch's modules, and more of it after a fork.
    done = run(sys.executable, *options, "-c", "__import__('gc').disable()\n" + textwrap.dedent(code), **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


class Wrapped(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)
