"""Wrappers around a part of a model. Other idioms give them their inputs, and read their results."""

IDIOMS = [
    ("1.11", "{Seq} = checkpoint(self.linear, {seq}, use_reentrant=True)"),
    ("1.11", "{Seq} = checkpoint(lambda y: y / len(y), {seq}, use_reentrant=True)"),
    ("2.1", "{Seq} = self.compiled({seq})"),
    ("1.8", "{Seq} = self.parallel({seq})"),
    ("1.8", "{Seq} = self.watched({seq})"),
    ("1.8", "{Seq} = self.scripted({seq})"),
    ("1.9", "{Seq} = self.sometimes[0]({seq}) - self.sometimes[1]({seq}) * 3 + {seq}"),
    ("1.9", "{Seq} = torch.broadcast_tensors({seq}, x[:1])[0] + {seq}"),
    ("1.9", "{Seq} = {seq}.clone(); {Tmp} = F.dropout({Seq}[0], training=False); {Tmp} += 1"),
    ("1.8", "{Seq} = {seq} + positions(len({seq}))"),
    ("2.0", "{Seq} = torch.vmap(lambda row: row * {number} + x[0, 0])({seq})"),
    ("2.1", "{Tmp} = torch.arange(len({seq})); {Out} = torch.vmap(lambda step: {seq}[step] * (step < 2))({Tmp})"),
    ("2.0", "{Seq} = torch.vmap(lambda row: row.softmax(0))({seq})"),
]
