"""Whether onnxruntime can be trusted to have an op. If it lacks one of either side, the whole file does not load."""

from __future__ import annotations

from torchshims.flow.backend import Refused

# It has these for other dtypes than float32 too. It computes any op on float16 in float32 if need be.
_MOVING = """alias cat chunk clone contiguous copy detach empty empty_like expand expand_as fill flatten flip full
    full_like gather index index_put index_select lift_fresh lift_fresh_copy narrow new_empty new_full new_ones
    new_zeros numel ones ones_like permute repeat reshape roll select size slice split split_with_sizes squeeze stack
    sym_size t to to_copy transpose type_as unbind unsqueeze view view_as zero zeros zeros_like assert_tensor_metadata
    assert_async Int Float Bool ScalarImplicit item""".split()
_COMPUTING = """abs add all and any arange bitwise_and bitwise_not bitwise_or constant_pad_nd cumsum div embedding eq
    exp floor_divide fmod ge gt le log logical_and logical_not logical_or lt masked_fill max maximum mean min minimum
    mul ne neg nonzero or pad pow reciprocal remainder round rsub sqrt sub sum tril triu where xor""".split()


def check(name: str, is_usual_float: bool, is_bfloat16: bool) -> None:
    """For an op of the side that the example does not take, by its first tensor."""
    if not is_usual_float and name.strip("_") not in _MOVING + _COMPUTING * (not is_bfloat16):
        raise Refused(f"onnxruntime may have no `{name}` for its dtype")
