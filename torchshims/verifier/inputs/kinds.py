"""Between a tensor of any dtype or layout, and a plain one that can be computed with."""

from __future__ import annotations

import torch

_COMMON = {torch.float64, torch.float32, torch.int64, torch.int32, torch.uint8}


def is_sparse(tensor: torch.Tensor) -> bool:
    return "sparse" in str(tensor.layout)


def is_quantized(tensor: torch.Tensor) -> bool:
    return bool(getattr(tensor, "is_quantized", False))


def can_vary(tensor: torch.Tensor) -> bool:
    if getattr(tensor, "is_nested", False) or tensor.device.type == "meta":
        return False
    if is_quantized(tensor) and tensor.qscheme() != torch.per_tensor_affine:
        return False
    return (tensor.layout == torch.strided or is_sparse(tensor)) and plain(tensor).numel() > 0


def _entries(sparse: torch.Tensor) -> torch.Tensor:
    return sparse._values() if sparse.is_sparse else sparse.values()


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """Of a sparse tensor, the values that it stores."""
    tensor = _entries(tensor) if is_sparse(tensor) else tensor.dequantize() if is_quantized(tensor) else tensor
    if tensor.dtype in _COMMON or tensor.is_complex():
        return tensor
    return tensor.float() if tensor.is_floating_point() else tensor.long()


def like(values: torch.Tensor, old: torch.Tensor) -> torch.Tensor:
    """Takes `plain` back."""
    if is_quantized(old):
        return torch.quantize_per_tensor(values.to(old.device).float(), old.q_scale(), old.q_zero_point(), old.dtype)
    if is_sparse(old):
        result = old.clone()
        _entries(result).copy_(values)
        return result
    return values.to(old.device, old.dtype)
