"""Code in the style of torch 0.3."""

IDIOMS = [
    # `.data`, and writes that the tracer may not see.
    "{Seq} = {seq}.data * 2",
    "{Seq} = Variable({seq}.data)",
    "{Seq} = {seq} * self.gain.data",
    "{Scalar} = {scalar}.data",
    "{Seq} = {seq}.clone(); {Seq}.data.mul_(2)",
    "{Seq} = {seq}.clone(); {Seq}.data[0] = 1",
    "{Seq} = {seq}.clone(); {Seq}.data.clamp_(-9, 9)",
    "{Seq} = {seq}.clone(); {Seq}.data = {seq} * 2",
    "{Seq} = {seq}.clone(); {Seq}.data += 1",
    "{Seq} = {seq}.detach().clone(); {Seq}.numpy()[0] = 7",
    "{Tmp} = {seq}.clone(); {Seq} = {Tmp}.data; {Tmp}.add_(1)",
    "{Tmp} = {seq}.clone(); {Tmp}.view(-1).data.zero_(); {Seq} = {Tmp}.data + {seq}",
    "{Tmp} = torch.zeros(3); {Tmp}.data.fill_(2); {Seq} = {seq} + {Tmp}.data",
    "{Tmp} = torch.zeros(3); {Tmp}.numpy()[0] = 7; {Seq} = {seq} + {Tmp}.data",
    "{Tmp} = torch.zeros(3); {Tmp}.data.numpy()[0] = 7; {Seq} = {seq} + {Tmp}.data",
    "{Tmp} = torch.zeros(3); {Tmp}[1:].detach().numpy()[0] = 7; {Seq} = {seq} + {Tmp}.data",
    "{Tmp} = torch.zeros(3); {Tmp}[:2].data.add_(1); {Seq} = {seq} + {Tmp}.data",
    "{Tmp} = torch.zeros(3); {Tmp}.data = torch.ones(3); {Seq} = {seq} + {Tmp}.data",
    "{Tmp} = torch.zeros(3).long(); {Tmp}.data = torch.ones(3).long(); {Seq} = {seq} + {Tmp}.data.float()",
    "{Tmp} = np.zeros(3, np.float32); {Tmp2} = torch.from_numpy({Tmp}); {Tmp} += 2; {Seq} = {seq} + {Tmp2}.data",
    # `new`.
    "{Out} = {seq}.new({number}, 3).zero_()",
    "{Seq} = {seq} + {seq}.data.new({seq}.size(1), 3).fill_(2)",
    "{Seq} = {seq}.new({seq}.size()).copy_({seq})",
    "{Seq} = {seq} * {seq}.new([1, 2, 3])",
    "{Out} = {lengths}.new([{number}, 2])",
]
