"""Ops that an ONNX exporter lacks, or gets wrong. Other idioms give them their inputs, and read their results."""

IDIOMS = [
    "{Seq} = {seq}.index_add(0, {rows}, {seq}[{rows}] * 2)",
    "{Seq} = torch.atan2({seq}, x.sum() * 0 + {number})",
    "{Seq} = {seq}.tanh().cumprod(0)",
    "{Seq} = {seq} - {seq}.median(0)[0]",
    "{Out} = {seq}.unfold(2, 2, 1) * {real}",
    "{Out} = torch.searchsorted({lengths}.sort()[0], {lengths})",
    # The result is scaled down, as onnxruntime's own DFT rounds by 3e-5 on a length that is no power of two.
    "{Seq} = torch.fft.irfft(torch.fft.rfft({seq}, dim=0) * {real}, n=len({seq}), dim=0) / 8",
    "{Seq} = (torch.complex({seq}, -{seq}) * {number}).abs()",
    ("1.12", "{Out} = {lengths}.clamp(max=2.5)"),
    ("2.4", "{Seq} = torch.logaddexp({seq}, {seq}[:1] * {real})"),
    ("2.4", "{Out} = F.pad({seq}, [0, {number}]).diff(dim=2)"),
    ("2.4", "{Seq} = parts.custom_op()({seq})"),
]
