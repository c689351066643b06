"""The hook on FX's symbolic tracer."""

from torchshims.capture.fx_tracing.nodes import is_write, mark, proxy_in, record, record_call, writes
from torchshims.capture.fx_tracing.tidying import named_again, second_name
from torchshims.capture.fx_tracing.tracer import TRACER, after, tracer, when_refused

during, run = TRACER.during, TRACER.run
