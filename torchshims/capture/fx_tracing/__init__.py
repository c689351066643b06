"""The hook on FX's symbolic tracer."""

from torchshims.capture.fx_tracing.nodes import is_write, mark, proxy_in, record, record_call, writes
from torchshims.capture.fx_tracing.tidying import named_again, second_name
from torchshims.capture.fx_tracing.tracer import TRACER, after, tracer, when_refused
from torchshims.core.shim import Late

LATE = Late("torch.fx")  # `import torch` loads it only from some release on, so shims have to wait for it

during, run = TRACER.during, TRACER.run

__all__ = [
    "LATE",
    "TRACER",
    "after",
    "during",
    "is_write",
    "mark",
    "named_again",
    "proxy_in",
    "record",
    "record_call",
    "run",
    "second_name",
    "tracer",
    "when_refused",
    "writes",
]
