"""Plain material for the other idioms."""

IDIOMS = [
    "{Number} = {seq}.size(0)",
    "{Number} = {seq}.shape[1]",
    "{Number} = {lengths}.size(0)",
    "{Seq} = {seq}.tanh()",
    "{Mask} = {seq} > 0",
    "{Scalar} = {seq}.sum()",
    "{Scalar} = {lengths}.max()",
    "{Rows} = {lengths}[:1].long() - 1",
    "{Rows} = torch.arange({lengths}.size(0)).long()[:2]",
]
