"""Idioms from before torch 0.4."""

import functools

from torchshims.core.shim import FOR_EXPORT, FOR_SCRIPT, TRACED, Route, Shim

declare = functools.partial(Shim.in_package, __name__)

SHIMS = [
    declare("legacy-tensors", ".data and .new(sizes) are constants in a trace", serves=TRACED),
    declare(
        "export-legacy",
        "torch.export loses track of .data",
        error="fake tensor in the exported program constant|is not tracked with proxy",
        **FOR_EXPORT,
    ),
    declare(
        "script-constructors",
        "script refuses torch.LongTensor([...])",
        before="1.12",
        error=r"Unknown builtin op: aten::\w+Tensor",
        **FOR_SCRIPT,
    ),
    declare(
        "script-legacy",
        "script refuses Variable, torch.Tensor and x.new",
        error=r"Unknown builtin op: aten::Tensor\b|attribute or method 'new'|[Cc]lass .*Variable",
        **FOR_SCRIPT,
    ),
    declare(
        "script-shapes",
        "script reads FloatTensor(x.size()) as data",
        since="1.12",
        serves=(Route.SCRIPT,),
        starts_late=True,
    ),
]
