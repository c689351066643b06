"""What FX and the script compiler refuse, or get wrong."""

FX = [
    "{Seq} = {seq} + torch.zeros({seq}.size(1), 3, dtype={seq}.dtype, device={seq}.device)",
    "{Seq} = {seq} + torch.arange(99.0)[: {seq}.size(0)].view(-1, 1, 1)",
    "{Seq} = {seq} + self.table[: len({seq})].view(-1, 1, 1)",
    "{Seq} = {seq} * self.scale.expand({seq}.size(1), 3)",
    "{Seq} = {seq} * 2; {Seq}[0] = {seq}[-1]",
    "{Seq} = {seq} * 2; {Tmp} = {Seq}[0]; {Tmp} += 1",
    "{Seq} = {seq} * 2; {Tmp} = {Seq}; {Tmp} *= 3",
    "{Seq} = {seq}.tanh(); {Seq} += {seq}",
    "{Number} = {number}; {Number} += 1; {Out} = x * {number}",
    "{Out} = torch.zeros(3); {Out} += {seq}[0, 0]",
    "{Tmp} = torch.zeros(2, 3); {Tmp}[1] = {seq}[0, 0]; {Out} = {Tmp} * 2",
    "{Seq} = Variable({seq}) + 1",
    "{Seq} = {seq} * (-1) ** {number}",
    "assert len({seq}) > 0; {Seq} = {seq} * (2 if isinstance({seq}.sum().item(), float) else 3)",
]

SCRIPT = [
    "{Seq} = Variable({seq}) * torch.Tensor([1.0, 2.0, 3.0])",
    "{Out} = {seq}.new({seq}.size(0), 2).zero_()",
    ("1.8", "{Out} = torch.FloatTensor(self.gain.size()).zero_()"),
    ("1.2", "{Mask} = {seq}.bool()"),
    ("1.8", "{Out} = ({seq} > 0) * True"),
    ("1.11", "{Out} = {seq}.view(torch.int32).ne(0)"),
    "{Out} = F.adaptive_avg_pool2d({seq}, (None, 1))",
]

IDIOMS = FX + SCRIPT
