"""Rewrites the table of ONNX ops in docs/shims/onnx.md, from the cases that the tests use.

Run from the checkout: python -m scripts.onnx_table PYTHON...
Each PYTHON has a torch release, onnx, onnxruntime and pytest. With none, prints this release's results as JSON.
"""

import importlib.util
import json
import re
import subprocess
import sys
import warnings
from pathlib import Path

PAGE = Path(__file__).resolve().parent.parent / "docs" / "shims" / "onnx.md"


def measure():
    import torch

    import torchshims
    from tests.shims.onnx import op_cases

    warnings.simplefilter("ignore")
    opsets = [n for n in range(11, 21) if importlib.util.find_spec(f"torch.onnx.symbolic_opset{n}")]
    opsets = [n for n in opsets if op_cases.is_right(lambda x: x + 1, n)]

    def faults():
        return {name: [n for n in opsets if not op_cases.is_right(model, n)] for name, model in op_cases.CASES.items()}

    stock = faults()
    torchshims.install()
    return {"torch": ".".join(torch.__version__.split(".")[:2]), "stock": stock, "left": faults()}


def cell(opsets):
    if not opsets:
        return "–" if opsets is None else "none"
    is_run = len(opsets) > 2 and opsets[-1] - opsets[0] == len(opsets) - 1
    return f"{opsets[0]} to {opsets[-1]}" if is_run else ", ".join(map(str, opsets))


def main(pythons):
    commands = ([python, "-m", "scripts.onnx_table"] for python in pythons)
    reports = [json.loads(subprocess.check_output(command, text=True).splitlines()[-1]) for command in commands]
    left = [(report["torch"], name, opsets) for report in reports for name, opsets in report["left"].items() if opsets]
    if left:
        sys.exit(f"not right with shims: {left}")
    rows = [["Op", *(f"torch {report['torch']}" for report in reports)], ["---"] * (len(reports) + 1)]
    rows += [[name, *(cell(report["stock"].get(name)) for report in reports)] for name in reports[-1]["stock"]]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    page = re.sub(r"^\| Op \|.*\n(\|.*\n)*", lambda match: table, PAGE.read_text(encoding="utf-8"), flags=re.M)
    PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:]) if sys.argv[1:] else print(json.dumps(measure()))
