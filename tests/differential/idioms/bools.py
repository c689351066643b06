"""Python bools where an op takes a Scalar."""

IDIOMS = [
    # Checks on data, and a branch that looks like one.
    "{Seq} = {seq} + 1; assert ({Seq} == {Seq}).all(), 'NaN'",
    "{Seq} = {seq} + 1; assert not ({lengths} < 0).any() and {lengths}.max().item() < 99",
    "{Seq} = {seq} * 2 if {lengths}.sum() > 6 else {seq}",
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
