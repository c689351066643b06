"""Plain material for the other idioms."""

IDIOMS = [
    "{Number} = {seq}.size(0)",
    "{Number} = {seq}.shape[1]",
    "{Number} = {lengths}.size(0)",
    "{Seq} = {seq}.tanh()",
    "{Mask} = {seq} > 0",
    "{Scalar} = {seq}[0, 0].sum()",  # a longer sum rounds differently in each runtime, which `int()` could magnify
    "{Scalar} = {lengths}.max()",
    "{Rows} = {lengths}[:1].long() - 1",
    "{Rows} = torch.arange({lengths}.size(0)).long()[:2]",
]
