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
    # Closures over modules.
    "{Seq} = self.linear({seq})",
    "{Tmp} = self.linear; {Seq} = (lambda y: {Tmp}(y) + {number})({seq})",
    "{Seq} = self.unlisted[0]({seq})",
    "{Seq} = nn.Softplus()({seq})",
]
