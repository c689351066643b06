"""Branches, loops and detours, which only guards can make safe."""

from tests.support import torch_in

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
    "{Seq} = {seq} * {3: 2.0, 5: 4.0}.get({seq}.size(0), 1.0)",
    "{Tmp} = {seq}[0].squeeze(); {Out} = ({Tmp}[None] if {Tmp}.dim() == 1 else {Tmp}).sum(0)",
    "{Tmp} = {seq}.size(1); {Out} = sum({seq}[:, row] for row in range({Tmp})).expand({Tmp}, -1, 3)",
    "{Seq} = {seq} * {seq}.contiguous().stride(0)",
    # The ONNX exporter of torch 1.10 crashes on a deep copy.
    ("1.11" if torch_in("1.10") else "1.0", "{Seq} = copy.deepcopy({seq}.detach()) + 1"),
    "{Tmp} = torch.tensor([1.0, 2.0, 3.0]); {Tmp} += {scalar}; {Seq} = {seq} * {Tmp}",
    ("1.13", "{Out} = ({lengths} - 3) // 2 + (({lengths} - 3) >> 1)"),
]

# Lines that change no result, and so may cost no input.
HARMLESS = [
    "self.kept = x.detach().numpy()",
    "self.kept = x.sum().item()",
    "{Tmp} = f'{{x.size(0)}} steps'; print({Tmp}, lengths.tolist())",
    "assert x.size(0) > 4 or x.size(1) > 0",
    "assert len(x) in range(60) and math.isfinite(x.sum().item())",
    "assert max(lengths.tolist()) <= x.size(0)",
    "if x.size(1) > 2: print('wide')",
]
