"""Python bools where an op takes a Scalar."""

IDIOMS = [
    "{Mask} = {mask}.eq(False)",
    "{Mask} = {mask} != True",
    "{Mask} = {mask} & True",
    "{Seq} = {seq} + True",
    "{Seq} = {seq}.masked_fill({seq} < 0, False)",
    "{Seq} = {mask}.float() * True",
    "{Out} = {mask} + True",
    "{Out} = {mask}.masked_fill({mask}, False)",
    "{Out} = {mask}.clone().fill_(True)",
    "{Out} = torch.full(({number}, 2), True)",
    "{Out} = {lengths} * True + {seq}.new_full((1,), True).to({lengths}.dtype)",
]
