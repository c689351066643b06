"""What happened at a line, and the usual rewrite for that idiom and route."""

from __future__ import annotations

import re

from torchshims.capture.exits import Way
from torchshims.core.places import Place
from torchshims.verifier.blame import code_at
from torchshims.verifier.report import Line
from torchshims.verifier.request import EXPORTS

_NUMPY = "a tensor went to numpy"
_BRANCH = "a branch keeps the example's side"
_LOOP = "a Python loop is unrolled"
_CAUSES = {
    Way.LEN: "len() gives a constant",
    Way.INT: "int() gives a constant",
    Way.ITEM: ".item() gives a constant",
    Way.FLOAT: "float() and math.* give constants",
    Way.COMPLEX: "complex() gives a constant",
    Way.INDEX: "a Python int was needed, as for range()",
    Way.ITER: _LOOP,
    Way.UNBIND: "the number of pieces is fixed",
    Way.TOLIST: ".tolist() gives constants",
    Way.NUMPY: _NUMPY,
    Way.ARRAY: _NUMPY,
    Way.DATA: ".data is a constant",
    None: "torch chose how to compute an op by the example's sizes",
}
_NUMBER = "keep it a tensor, as in n.max() for int(n.max())"
_REWRITES = {
    Way.LEN: "write x.size(0) for len(x)",
    Way.FLOAT: "use tensor arithmetic, as in (n + k - 1) // k for math.ceil(n / k)",
    Way.INDEX: "index a tensor instead of a list, or leave that axis out of dynamic=",
    Way.TOLIST: "pass the tensor on, and compute with torch ops",
    Way.NUMPY: "use torch ops instead",
    Way.ARRAY: "use torch ops instead",
    Way.DATA: "write x.detach() for x.data",
    None: "use an op that takes any size, or leave that axis out of dynamic=",
}
_IF_CAPTURE_FAILS = {
    "fx": "move that into a function of its own, under torch.fx.wrap",
    "script": "rewrite it in TorchScript's subset of Python, or capture via trace",
    "export": "use tensor ops, with torch.cond for a branch on data",
    "onnx-dynamo": "use tensor ops that ONNX has, with torch.cond for a branch on data",
    "onnx": "use ops that ONNX has, or try another opset",
    "trace": "use tensor ops that the tracer records",
}


def of_exit(place: Place, way: Way | None, via: str, is_on_values: bool) -> Line:
    code, cause = code_at(place), _CAUSES.get(way, _BRANCH)
    ruled_out = "" if is_on_values else ". If that size never changes, leave its axis out of dynamic="
    scripted = "put it in a torch.jit.script function"
    is_counted = way not in (None, Way.NUMPY, Way.ARRAY, Way.DATA) and re.search(r"\bfor\b.*\brange\(|^while\b", code)
    if is_counted or way in (Way.ITER, Way.UNBIND):
        other_way = "torch.while_loop" if via in EXPORTS else scripted
        cause, rewrite = _LOOP if is_counted else cause, f"use an op on the whole axis, or {other_way}{ruled_out}"
    elif cause == _BRANCH:
        # torch.where computes both sides and needs them alike in shape, which those of a branch on a size seldom are.
        other_way = "use torch.cond" if via in EXPORTS else scripted
        first_way = "use torch.where" if is_on_values else "write one path for all sizes, as in a pad that may be 0"
        rewrite = f"{first_way}, or {other_way}{ruled_out}"
    else:
        rewrite = _REWRITES.get(way, _NUMBER)
    return Line(*place, code, cause, rewrite)


def of_failed_capture(place: Place, via: str) -> Line:
    return Line(*place, code_at(place), "the capture failed here", _IF_CAPTURE_FAILS[via])
