"""Sizes, which are 0-dim tensors while tracing."""

IDIOMS = [
    # Augmented assignment rebinds a number, but writes to a tensor, which its second name then shows.
    "{Number} = {number}; {Number} += 3; {Out} = x * {number}",
    "{Number} = {number}; {Number} *= x.size(1); {Out} = x * {number}",
    "{Number} = {number} + 1; {Number} //= 2",
    "{Tmp} = {number}; {Tmp} /= 2; {Seq} = {seq} * {Tmp}",
    "{Scalar} = {Scalar2} = {scalar}.clone(); {Scalar} += 1",
    "{Scalar} = {Scalar2} = {scalar}.clone(); {Scalar} *= {number}",
    "{Scalar} = {Scalar2} = {scalar} + {number}; {Scalar} -= 1",
    "{Scalar} = {Scalar2} = self.scale * {number}; {Scalar} += 1",
    "{Scalar} = {Scalar2} = torch.tensor({number}); {Scalar} += 1",
    "{Tmp} = {number}; {Tmp} += {scalar}; {Out} = x * {Tmp} + {number}",
    "{Seq} = {seq} * {scalar}.float()",
    # `round`, on ties too.
    "{Number} = round({number} * 0.7)",
    "{Number} = round({number} / 2) + 1",
    "{Number} = round(abs({number} * -0.7))",
    "{Seq} = {seq} * round({scalar}.item())",
    # Tensors of sizes.
    "{Out} = torch.tensor([{number}, {number2}])",
    "{Out} = torch.as_tensor([{number}, 0.5])",
    "{Out} = {seq}.new_tensor([[{number}], [2]])",
    "{Out} = torch.tensor([{number}, 2]); {Out} += 1",
    "{Out} = torch.tensor([{number}, 2], dtype=torch.float32).mul_(0.5)",
    ("1.2", "{Out} = torch.tensor([{number}, 2]); {Out}[1] = 5"),  # older tracers drop every write through an index
    "{Scalar} = torch.tensor([{number}, 2]).detach_().sum()",
    "{Out} = torch.tensor([{scalar}, {scalar}])",
    "{Out} = torch.tensor({seq}.shape)",
    "{Number} = int(torch.tensor([{number}, 2])[0])",
    ("1.8", "{Out} = torch.tensor([{number}, 2]); {Out}.numpy().fill(5)"),
    "{Out} = x * ({scalar} + torch.tensor(3))",
    # Lists of sizes as an index.
    "{Out} = x[[{number} % x.size(0), 0]]",
    "{Tmp} = [{number} % x.size(0), 0]; {Out} = x[{Tmp}]",
    "{Tmp} = [{seq}.size(1) - 1]; {Out} = {seq}.transpose(0, 1)[{Tmp}]",
    "{Out} = x[parts.last_row(x)]",
    "{Tmp} = [x.size(0) - 1, slice(1, None)]; {Out} = x[{Tmp}]",
    # Pooling by a size.
    "{Out} = F.avg_pool1d({seq}.permute(1, 2, 0), {seq}.size(0))",
    "{Out} = F.max_pool1d({seq}.permute(1, 2, 0), {number}, stride=1)",
    "{Out} = F.avg_pool2d({seq}[None], {seq}.shape[1:])",
    "{Out} = F.max_pool2d({seq}[None], (1, {seq}.size(2)))",
    "{Out} = F.avg_pool1d({seq}, torch.tensor([{seq}.size(2)]).tolist())",
    "{Out} = F.adaptive_avg_pool1d({seq}, {number})",
]
