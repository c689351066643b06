"""What torch.export, or the ONNX exporter that is built on it, refuses."""

IDIOMS = [
    # Checks on data, and a branch that looks like one.
    "{Seq} = {seq} + 1; assert ({Seq} == {Seq}).all(), 'NaN'",
    "{Seq} = {seq} + 1; assert not ({lengths} < 0).any() and {lengths}.max().item() < 99",
    "{Seq} = {seq} * 2 if {lengths}.sum() > 6 else {seq}",
    # Tensors that are the same on every call, or only seem so.
    "{Out} = {seq}.sum(torch.arange(1, {seq}.dim()).tolist())",
    "{Tmp} = torch.ones(3).long(); {Tmp}[1:] += 2; {Number} = {Tmp}.sum().item()",
    "{Tmp} = torch.ones(3).long(); {Tmp}[:1] = {lengths}[:1]; {Number} = {Tmp}.tolist()[0]",
    "{Number} = int(torch.ones_like({lengths}).sum())",
    "{Out} = {seq}[: int({lengths}.max()) - 2]",
    # Legacy code, RNNs, and ops with no ONNX rule.
    "{Seq} = {seq}.data + {seq}.data.new({seq}.size(1), 3).zero_()",
    "{Held} = np.asarray({lengths})",
    "{Out}, ({Out2}, _) = self.both_ways({seq})",
    "{Seq} = self.rnn({seq})[0]",
    "{Out} = {seq}.masked_select({seq} > 0)",
    "{Out} = {seq}.kthvalue(2)[0] + {seq}.median(2)[0]",
    ("2.0", "{Out} = F.scaled_dot_product_attention(*[{seq}[None]] * 3, self.gain[:1]).transpose(1, 2).reshape(-1)"),
]

# These are exported on examples with a size of 1, by a test of their own.
ON_ONES = [
    "{Seq} = self.attend({seq}, {seq}, {seq})[0]",
    "{Out} = {seq}.transpose(0, 1).reshape(-1, 3)",
    "{Out} = {seq} + torch.ones(2, 1)",
    "{Out} = {seq}.squeeze(1).sum(1)",
    "{Out} = {seq}[:, :1] * {seq}[:, :2].size(1)",
    "{Seq} = {seq} * 2 if {seq}.size(1) == 1 else {seq}",
    "{Seq} = {seq} * (2 if {seq}.transpose(0, 1).is_contiguous() else 3)",
    "{Seq} = {seq} * (2 if isinstance({seq}.size(1), int) else 3)",
    # A size as the key of a cache, and of a table.
    "{Seq} = {seq} + self.positions({seq}.size(0))",
    "{Seq} = {seq} * (2 if len({lengths}) in frozenset([1, 2]) else 3)",
]
