"""torch's attention layers choose their path by the example, and by whether gradients are on.

Symptom: "Graphs differed across invocations", "Exporting the operator
'aten::_transformer_encoder_layer_fwd' ... is not supported", or silently a decoder that ignores its mask.
Cause: without gradients they call fused ops, some on nested tensors, and they look at a mask's
values to see whether it is causal. We keep them on the plain path, with eager's results.
"""

from __future__ import annotations

import copy
import functools
import sys
from typing import Iterable

import torch

from torchshims.capture import exporting, probing, tracing
from torchshims.capture.hook import Capture
from torchshims.core import frames
from torchshims.core.aliases import Function, Module, Passed, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before

_HOMES = ("torch.nn.modules.activation", "torch.nn.modules.transformer")


def apply(patches: Patches) -> None:
    tracing.during(patches, _swap_for_trace)
    if not torch_is_before("2.6"):
        exporting.once_loaded(patches, lambda: exporting.during(patches, functools.partial(_swap, exporting.EXPORTER)))


def _swap_for_trace(patches: Patches) -> None:
    _swap(tracing.TRACER, patches)
    patches.wrap_op(torch.overrides, "has_torch_function", _rules_out_fusing)


def _swap(capture: Capture, patches: Patches) -> None:
    patches.replace(torch.nn.TransformerEncoder, "forward", functools.partial(_forward, capture))
    if hasattr(sys.modules[_HOMES[1]], "_detect_is_causal_mask"):
        patches.wrap(sys.modules[_HOMES[1]], "_detect_is_causal_mask", functools.partial(_is_causal, capture))


def _is_trained(capture: Capture, tensors: Iterable[Tensor]) -> bool:
    is_trained = torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors)
    return tracing.as_before(is_trained) if capture is tracing.TRACER else is_trained


def _rules_out_fusing(call: Call, tensors: Passed) -> object:
    """On every release the layers ask this last, and a yes keeps them on the plain path."""
    if frames.caller().f_globals.get("__name__") not in _HOMES:
        return call.unchanged()
    return call.unchanged() or tracing.for_onnx() or _is_trained(tracing.TRACER, tensors)


def _is_causal(
    capture: Capture, call: Call, mask: Tensor, is_causal: bool | None = None, size: object = None
) -> object:
    """The mask is applied either way. Only the caller's hint holds for every input."""
    if mask is None or is_causal is not None:
        return call.unchanged()
    may_vary = capture is not tracing.TRACER or tracing.depends_on_input(tracing.value_of(mask))
    return False if may_vary else call.unchanged()


def _would_nest(encoder: Module, src: Tensor, capture: Capture) -> bool:
    """Whether eager mode drops the padding, given a padding mask and no other."""
    layer, switch = encoder.layers[0], getattr(torch.backends, "mha", None)
    if hasattr(encoder, "use_nested_tensor") or not torch_is_before("2.1"):
        is_able = getattr(encoder, "use_nested_tensor", False)
    else:
        is_stock = isinstance(layer, torch.nn.TransformerEncoderLayer)
        is_able = getattr(encoder, "enable_nested_tensor", False) and is_stock
        is_able = is_able and layer.self_attn.batch_first and layer.activation_relu_or_gelu and not layer.norm_first
        is_able = is_able and layer.self_attn.num_heads % 2 == 0
    is_trained = _is_trained(capture, (src, *layer.parameters()))
    is_off = (switch and not switch.get_fastpath_enabled()) or torch.is_autocast_enabled() or layer.training
    return bool(is_able and src.dim() == 3 and not is_trained and not is_off and src.device.type != "meta")


def _forward(capture: Capture, patches: Patches, stock: Function) -> Function:
    """With one frame in between, as the tracer copies the whole stack into every node.

    It is not named `forward`, since an export would then store our line with each node.
    """

    def choose_path(*args: object, **kwargs: object) -> Tensor:
        padding = args[3] if len(args) > 3 else kwargs.get("src_key_padding_mask")
        if padding is None or not patches.live or not capture.includes(patches.name):
            return stock(*args, **kwargs)
        with Call(stock, args, kwargs) as call:
            return patches.shield(call, functools.partial(_encode, capture, call, *args, **kwargs), capture)

    return choose_path


def _encode(
    capture: Capture,
    call: Call,
    encoder: Module,
    src: Tensor,
    mask: Tensor = None,
    src_key_padding_mask: Tensor = None,
    *args: object,
    **kwargs: object,
) -> Tensor:
    """Where eager mode drops the padding, those rows are 0 before the last norm."""
    if mask is not None or getattr(src, "is_nested", False):
        return call.unchanged()
    plain = copy.copy(encoder)
    plain._modules = {name: child for name, child in encoder._modules.items() if name != "norm"}
    vars(plain).update(norm=None, use_nested_tensor=False, enable_nested_tensor=False)
    with call.checking():
        output = call.stock(plain, src, None, src_key_padding_mask, *args, **kwargs)
        if _would_nest(encoder, src, capture):
            output = _without_padding(output, src_key_padding_mask != 0, getattr(encoder, "mask_check", True))
        return output if encoder.norm is None else encoder.norm(output)


def _without_padding(output: Tensor, is_padding: Tensor, checks_mask: bool) -> Tensor:
    """With `checks_mask`, eager does this only if all padding comes last."""
    real = 1 - is_padding.long()
    is_dropped = is_padding
    if checks_mask:
        is_dropped = is_padding & ((real * is_padding.long().cumsum(1)).sum() == 0)
    output = output.masked_fill(is_dropped.unsqueeze(2), 0)
    if torch_is_before("2.1"):  # and then it ends with the longest sequence
        return output[:, : (1 - is_dropped.long()).sum(1).max()]
    return output


def probe() -> None:
    layer = torch.nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
    encoder = torch.nn.TransformerEncoder(layer, 1).eval()
    probing.expect_trace_follows(encoder, (torch.randn(2, 3, 4),), (torch.randn(3, 5, 4),))
