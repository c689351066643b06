import sys

from tests.support import ROOT, extra, run, torch_in


def test_the_text_encoder_is_wrong_on_stock_and_right_with_shims():
    done = run(sys.executable, ROOT / "examples" / "text_encoder.py")
    rows = [line.split() for line in done.stdout.partition("with shims\n")[2].splitlines()]
    assert done.returncode == 0 and rows, done.stderr
    assert ("torch.export" in done.stdout) == torch_in("2.8")
    for _, stock, shimmed in rows:
        assert stock.startswith("fails") or float(stock) > 0.01
        assert float(shimmed) < 1e-5


def test_without_numpy_it_says_so():
    code = "import runpy, sys, torch; sys.modules['numpy'] = None; runpy.run_path(sys.argv[1], run_name='__main__')"
    done = run(sys.executable, "-c", code, ROOT / "examples" / "text_encoder.py")
    assert done.returncode == 1 and "pip install numpy" in done.stderr


def test_tacotron2_is_right_on_other_lengths():
    extra("torchaudio", "1.11.0")
    done = run(sys.executable, ROOT / "examples" / "tacotron2.py")
    assert done.stdout.splitlines() == [
        f"{route}: {sizes}, off by 0.00%"
        for route in ("by_trace", "by_onnx")
        for sizes in ("30 letters, 75 frames", "5 letters, 8 frames")
    ], done.stderr
