"""Whether onnxruntime can be trusted to have an op. If it lacks one of either side, the whole file does not load."""

from __future__ import annotations

from typing import Sequence

import torch

from torchshims.core.aliases import DType
from torchshims.flow.backend import Refused

# It has these for other dtypes than float32 too. It computes any op on float16 in float32 if need be.
_MOVING = """alias cat chunk clone contiguous copy detach empty empty_like expand expand_as fill flatten flip full
    full_like gather index index_put index_select lift_fresh lift_fresh_copy narrow new_empty new_full new_ones
    new_zeros numel ones ones_like permute repeat reshape roll select size slice split split_with_sizes squeeze stack
    sym_size t to to_copy transpose type_as unbind unsqueeze view view_as zero zeros zeros_like assert_tensor_metadata
    assert_async Int Float Bool ScalarImplicit item scalar_tensor""".split()
_COMPUTING = """abs add all and any arange bitwise_and bitwise_not bitwise_or constant_pad_nd cumsum div embedding eq
    exp floor_divide fmod ge gt le log logical_and logical_not logical_or lt masked_fill max maximum mean min minimum
    mul ne neg nonzero or pad pow reciprocal remainder round rsub sqrt sub sum tril triu where xor""".split()
# Those of them that it lacks, for each dtype that it computes in at all. This was tried on onnxruntime 1.16 and later.
_LACKING = {
    torch.float64: "all nonzero",
    torch.int64: "all exp log sqrt",
    torch.int32: "all exp log sqrt tril triu",
    torch.bool: "exp log sqrt ge le",
}


def check(name: str, dtypes: Sequence[DType]) -> None:
    """For an op of the side that the example does not take, with the dtypes of its tensors in order."""
    op = name.strip("_")
    for dtype in dtypes[1:] if op == "where" and len(dtypes) > 1 else dtypes[:1]:
        is_computed = op in _COMPUTING and op not in _LACKING.get(dtype, op).split()
        if dtype not in (torch.float32, torch.float16) and op not in _MOVING and not is_computed:
            raise Refused(f"onnxruntime may have no `{name}` for its dtype")
