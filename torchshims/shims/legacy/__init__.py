"""Idioms from before torch 0.4."""

import functools

from torchshims.core.shim import EXPORTER, TRACED, Route, Shim

declare = functools.partial(Shim.in_package, __name__)

SHIMS = [
    declare(
        "legacy-tensors",
        ".data and .new(sizes) are constants in a trace",
        serves=TRACED,
        upstream="https://github.com/pytorch/pytorch/issues/77410",
    ),
    declare(
        "export-legacy",
        "torch.export loses track of .data",
        since="2.8",
        error="fake tensor in the exported program constant|is not tracked with proxy",
        serves=(Route.EXPORT,),
        waits_for=EXPORTER,
        starts_late=True,
    ),
    declare(
        "script-constructors",
        "script refuses torch.LongTensor([...])",
        since="1.8",
        before="1.12",
        error=r"Unknown builtin op: aten::\w+Tensor",
        serves=(Route.SCRIPT,),
        starts_late=True,
    ),
    declare(
        "script-legacy",
        "script refuses Variable, torch.Tensor and x.new",
        since="1.8",
        error=r"Unknown builtin op: aten::Tensor\b|attribute or method 'new'|[Cc]lass .*Variable",
        serves=(Route.SCRIPT,),
        starts_late=True,
    ),
    declare(
        "script-shapes",
        "script reads FloatTensor(x.size()) as data",
        since="1.12",
        serves=(Route.SCRIPT,),
        starts_late=True,
    ),
]
