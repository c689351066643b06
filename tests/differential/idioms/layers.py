"""Index assignment, and modules."""

IDIOMS = [
    # Index assignment.
    "{Seq} = {seq}.clone(); {Seq}[{rows}] = {seq}[{rows}] * 2",
    "{Seq} = {seq}.clone(); {Seq}[{rows}] = {seq}[:1] + 1",
    "{Seq} = {seq}.clone(); {Seq}[0] = {seq}[-1:]",
    "{Seq} = {seq}.clone(); {Seq}[:, 0] = {number}",
    # The mask is never empty, as that crashes the ONNX exporter of torch 1.11.
    "{Mask} = {seq} >= {seq}[0, 0, 0]; {Seq} = {seq}.clone(); {Seq}[{Mask}] = {seq}[{Mask}] * 2",
    "{Seq} = {seq}.clone(); {Seq}[{rows}] = {seq}[:1, :1].view(3)",
    "{Out} = {seq}[:, 0].index_put(({rows},), {seq}[:1, 0].view(3))",
    # The view's source is (1, 3) or (3, 1), by the batch size, so the view cannot be skipped.
    "{Tmp} = x[0, 0].view(x[0, 1:].size(0) // 2 * 2 + 1, -1); {Out} = {seq}[:, 0].index_put(({rows},), {Tmp}.view(3))",
    # Writes through views and masks, and ops that the TorchScript-based exporter lacks.
    "{Seq} = {seq}.clone(); {Tmp} = {Seq}[0]; {Tmp} += 1",
    ("1.9", "{Seq} = {seq}.clone(); {Tmp} = {Seq}.unbind(2)[0]; {Out} = {Tmp} * 1; {Seq} += 1"),
    ("1.11", "{Seq} = {seq}.clone(); {Seq}.swapaxes(0, 1).narrow(0, 0, 1).mul_(2)"),
    "{Seq} = {seq}.clone(); {Tmp} = {Seq}[-1]; {Seq}.transpose(0, 1).mul_(2); {Out} = {Tmp} * 1",
    "{Seq} = {seq}.clone(); {Seq}[:, :, :2].clamp_(-1, 1)",
    "{Seq} = {seq}.clone(); {Seq}[{seq}[..., 0] >= {seq}[0, 0, 0]] = 0",
    "{Mask} = {seq} > -1; {Mask} &= {seq} < 1",
    "{Out} = F.adaptive_avg_pool1d({seq}.permute(1, -1, 0), 2)",
    "{Seq} = torch.max({seq}.triu(), {seq}.tril({number}))",
    "{Out} = torch.zeros_like({seq}.sum(2, keepdim=True).expand(-1, -1, 2).unsqueeze(0).squeeze(0))",
    "{Out} = {lengths} ^ 5",
    "{Out} = self.gru({packed})[1][-1]",
    "{Packed} = {packed}._replace(data={packed}.data.tanh())",
    # Devices, dtypes and attention.
    "{Seq} = {seq} + torch.ones(3, device={seq}.device) + torch.arange(3).to({seq})",
    ("1.11", "{Out} = {seq}.contiguous().view(torch.int32) // 8388608"),
    ("1.11", "{Seq} = self.attend({seq}, {seq}, {seq})[0]"),
    ("1.11", "{Seq} = {seq} + self.encode(F.pad({seq}, [0, 1]).transpose(0, 1)).transpose(0, 1)[..., :3]"),
    # Closures over modules.
    "{Seq} = self.linear({seq})",
    "{Tmp} = self.linear; {Seq} = (lambda y: {Tmp}(y) + {number})({seq})",
    "{Seq} = self.unlisted[0]({seq})",
    "{Seq} = self.modules[0]({seq}) / len({seq})",
    "{Seq} = nn.Softplus()({seq})",
    # An autograd Function, a flag, and a child that the tracer stumbles over.
    "{Seq} = Doubled.apply({seq})",
    "{Out} = {seq}.sum(0, keepdim=flag)",
    "{Seq} = self.normed({seq})",
]
