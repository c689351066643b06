"""Branches, loops and detours, which only guards can make safe."""

IDIOMS = [
    "{Seq} = {seq} + 1 if {number} % 2 else {seq} * 3",
    "{Seq} = {seq} + 1 if {number} > 3 and {real} < 4 else {seq} * 3",
    "{Seq} = {seq} + 1 if {seq}.size(1) == 1 else {seq} * 3",
    "{Seq} = {seq} + 1 if {mask}[0].all() else {seq} * 3",
    "{Seq} = {seq} + 1 if {scalar} else {seq} * 3",
    "{Seq} = {seq} + 1 if 3 in {lengths} else {seq} * 3",
    "{Seq} = {seq} + 1 if torch.equal({lengths}, {lengths}.flip(0)) else {seq} * 3",
    "{Tmp} = torch.zeros(2); {Tmp}[0] = {scalar}; {Seq} = {seq} + 1 if {Tmp}.sum() > 2 else {seq} * 3",
    "{Out} = sum({seq}[step] * step for step in range({seq}.size(0)))",
    "{Out} = sum(row * place for place, row in enumerate({seq}))",
    "{Out} = sum({seq}.unbind(1))",
    "{Seq} = {seq} * sum(range({number}))",
    "{Seq} = {seq} * [1, 5, 7][{number} % 3]",
    "{Seq} = {seq} * sum({held})",
    "{Seq} = {seq} + float({seq}.detach().numpy().max())",
    "{Seq} = {seq} * len(f'{{number}:d}' * 2 + str(int({number})))",
]
