"""Refuses a model that writes to a weight only in its first call. The graph would repeat that in each."""

from __future__ import annotations

from torchshims.capture.snapshot import Snapshot
from torchshims.core.aliases import FxGraph, FxNode, FxTracer
from torchshims.core.calls import Refusal


def refuse_writes(snapshot: Snapshot, tracer: FxTracer, graph: FxGraph) -> None:
    """It shows by a flag that the call has turned."""
    writes = (node for node in graph.nodes if node.op == "call_method" and node.target[-1] == "_" != node.target[-2])
    written = {_attribute(node.args[0]) for node in writes} - {""}
    weights = sorted(written.intersection(dict(tracer.root.named_parameters()))) if written else []
    own = {id(vars(module)) for module in snapshot.modules} if weights else ()
    for saved in (each for each in (snapshot.changed() if weights else ()) if id(each.holder) in own):
        before = dict(zip(*saved.before))
        for flag in (key for key, now in zip(*saved.read()) if type(now) is bool and before.get(key) is not now):
            raise Refusal(
                f"torchshims refuses this capture, as FX would repeat the write to {weights[0]} in each call, "
                f"though the model sets {flag}. Do that in __init__."
            )


def _attribute(node: FxNode) -> str:
    while getattr(node, "target", None) is getattr and node.args[1] == "data":
        node = node.args[0]
    return str(node.target) if getattr(node, "op", "") == "get_attr" else ""
