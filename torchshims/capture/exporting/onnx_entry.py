"""The default ONNX exporter, from its export to its file, as one run. Shims can add to its rules."""

from __future__ import annotations

import copy
import functools
import gc
import sys
from typing import Callable, Mapping, NoReturn

from torchshims.capture.exporting.exporter import EXPORTER, ONNX_MODULE, Export
from torchshims.capture.hook import Callbacks, Swap
from torchshims.capture.snapshot import Snapshot
from torchshims.core import imports
from torchshims.core.aliases import Function, Module, Passed
from torchshims.core.calls import Call, Wrapper
from torchshims.core.patches import Patches, Scope
from torchshims.core.shim import torch_is_before

# For a GraphModule, by op. A function also because rules need onnxscript.
Rules = Callable[[Module], Mapping[Function, Wrapper]]
Table = Mapping[Function, Function]
Decompositions = Callable[[Module, Table], Table]  # from the table by which ops are taken apart to a larger one

_rules: Callbacks[Rules] = Callbacks(EXPORTER)
_tables: Callbacks[Decompositions] = Callbacks(EXPORTER)
_swaps: Callbacks[Swap] = Callbacks(EXPORTER)


def translate(shim: Patches, rules: Rules) -> None:
    """Wrap torch's rule for each of these ops, or add one. A user's `custom_translation_table` wins."""
    _rules.add(shim, rules)


def has_rule(op: Function) -> bool:
    """For `Rules`: whether the exporter can translate this op already."""
    return bool(EXPORTER.run().state(_Conversion).registry.get_decomps(op))


def decompose(shim: Patches, extend: Decompositions) -> None:
    """Have the exporter write ops in terms of other torch ops."""
    _tables.add(shim, extend)


def rules_of(op: Function) -> set[bool]:
    """For each rule that the exporter has for this op, whether it is for complex arguments."""
    return {known.is_complex for known in EXPORTER.run().state(_Conversion).registry.get_decomps(op)}


def has_users_rule(op: Function) -> bool:
    return any(known.is_custom for known in EXPORTER.run().state(_Conversion).users.get_decomps(op))


def while_converting(shim: Patches, swap: Swap) -> None:
    """Have `swap` in place for a whole ONNX export, whose passes work out the graph's shapes again."""
    _swaps.add(shim, swap)


def hook(patches: Patches) -> None:
    def wrap() -> None:
        core = sys.modules[ONNX_MODULE]
        if patches.live and hasattr(core, "export") and hasattr(core, "_fx_passes"):
            patches.hook(core, "export", _convert)
            patches.hook(core._fx_passes, "decompose_with_registry", _decompose)
            patches.hook(core._fx_passes._decomp, "create_onnx_friendly_decomposition_table", _table)

    imports.after(ONNX_MODULE, wrap)


class _Conversion:
    def __init__(self) -> None:
        self.registry: Passed = None  # our copy of the caller's
        self.users: Passed = None  # the same without the shims' rules
        self.module: Module = None  # the one that is being taken apart


def _convert(call: Call) -> object:
    model = next(iter(call.args), call.kwargs.get("model"))
    for run in EXPORTER.attempts(Snapshot.of(model, call.args[1:3])):
        with run:
            # Those releases fix sizes while they take ops apart, so a repair would only trade one error for another.
            if torch_is_before("2.8") and not hasattr(model, "graph_signature"):
                run.state(Export).is_left_to_torch = True
                return call.unchanged()
            run.state(Export).is_conversion = True
            registry = run.state(_Conversion).registry = copy.copy(call.kwargs.get("registry"))
            _swaps.each(_swap_in)
            converted = call.stock(*call.args, **{**call.kwargs, "registry": registry})
    return converted


def _decompose(call: Call) -> object:
    """The last moment for a rule: an op that has none by now is taken apart."""
    run, (program, registry) = EXPORTER.current(), (*call.args, *call.kwargs.values())
    if run is not None and registry is run.state(_Conversion).registry:
        now = run.state(_Conversion)
        users, now.module = copy.copy(registry), program.graph_module
        now.users = users
        registry.functions = {op: list(known) for op, known in registry.functions.items()}
        _rules.each(lambda shim, rules: _extend(registry, shim, rules(program.graph_module), users))
        if torch_is_before("2.10"):
            # torch is about to reuse the export's fake weights. If only garbage holds one, as an earlier attempt may
            # leave it, a collection in the middle would empty it: "tensor does not have a device".
            gc.collect()
    return call.unchanged()


def _table(call: Call) -> object:
    run, tables = EXPORTER.current(), [call.unchanged()]
    module = run and run.state(_Conversion).module
    if module is not None:
        _tables.each(lambda shim, extend: tables.append(extend(module, tables[-1])))
    return tables[-1]


def _swap_in(shim: Patches, swap: Swap) -> None:
    patches = shim.within(Scope())
    EXPORTER.run().at_end.append(patches.undo)
    swap(patches)


def _extend(registry: Passed, shim: Patches, rules: Mapping[Function, Wrapper], users: Passed) -> None:
    for op, wrapper in rules.items():
        real = [known for known in registry.get_decomps(op) if not known.is_complex]
        # Among several, torch picks by signature. Ours has none, so it has to be the only one.
        if len(real) < 2 and not any(known.is_custom for known in users.get_decomps(op)):
            stock = real[0].onnx_function if real else functools.partial(_missing, op)
            registry.register_op(op, _rule(shim, wrapper, stock))
            listed = registry.functions[op.name() if hasattr(op, "name") else op]
            listed[1:] = [known for known in listed[1:] if known.is_complex]


def _rule(shim: Patches, wrapper: Wrapper, stock: Function) -> Function:
    def rule(*args: object, **kwargs: object) -> object:
        with Call(stock, args, kwargs) as call:
            return shim.shield(call, functools.partial(wrapper, call, *args, **kwargs), EXPORTER)

    return rule


def _missing(op: Function, *args: object, **kwargs: object) -> NoReturn:
    raise NotImplementedError(f"No ONNX function found for {op!r}")
