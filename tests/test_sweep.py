"""The quick part of `make sweep`: the ops that stock torch gets silently wrong, and one of each kind that it lacks."""

import sys

import pytest

from tests.support import ROOT, extra, needs, run

pytestmark = needs("2.13")
OPS = {
    "onnx": "any cdist index_add masked.argmax nn.functional.softplus unique var "
    "diff erfc fft.irfft linalg.solve nn.functional.huber_loss quantile scatter_reduce.mean",
    "onnx-dynamo": "linalg.norm masked.argmax nn.functional.avg_pool2d special.erfcx cummax histc",
}


def sweep(exporter, *options):
    extra("expecttest")
    only = f"^({'|'.join(OPS[exporter].split())})$"
    flags = "--exporter", exporter, "--samples", 4 if exporter == "onnx" else 1, "--jobs", 1, "--only", only
    return run(sys.executable, "-m", "sweep", *flags, *options, cwd=ROOT)


@pytest.mark.parametrize("exporter", OPS)
def test_each_is_right(exporter):
    done = sweep(exporter)
    assert done.stdout == f"{len(OPS[exporter].split())} right, 0 loud, 0 wrong\n", done.stderr


def test_it_finds_stocks_faults():
    done = sweep("onnx", "--stock")
    assert done.returncode == 1 and "wrong any:" in done.stdout and "loud diff:" in done.stdout, done.stderr
