"""Makes a scan output of a tensor that a loop fills row by row. To copy all of it in each step takes quadratic time."""

from __future__ import annotations

from onnxscript import ir

from torchshims.core.aliases import Node, Value

# Each of these has only the one number to give.
_KEEP_THE_VALUE = ("Identity", "Cast", "Unsqueeze", "Squeeze", "Reshape", "Gather")


def rewrite(loop: Node) -> None:
    body = loop.attributes["body"].as_graph()
    for place in range(len(loop.inputs) - 2):
        parameter, writing = body.inputs[place + 2], _behind(body.outputs[place + 1], "Identity").producer()
        is_fill = writing is not None and writing.op_type == "ScatterND" and writing.inputs[0] is parameter
        # Our loops carry their index first, so no two steps write to one row.
        if is_fill and len(parameter.uses()) == 1 and _behind(writing.inputs[1], *_KEEP_THE_VALUE) is body.inputs[2]:
            if len(writing.outputs[0].uses()) <= 1 and writing.attributes.get_string("reduction", "none") == "none":
                _scan(loop, body, place, writing)


def _behind(value: Value, *kinds: str) -> Value:
    while value.producer() is not None and value.producer().op_type in kinds:
        value = value.producer().inputs[0]
    return value


def _scan(loop: Node, body: ir.Graph, place: int, writing: Node) -> None:
    """The loop goes on carrying an empty tensor, so that its other results keep their places."""
    first, result = loop.inputs[place + 2], loop.outputs[place]
    names = (f"{result.name}_scan_{number}" for number in range(99))
    after: list[Node] = []

    def op(nodes: list[Node], kind: str, *inputs: Value, **attributes: object) -> Value:
        nodes.append(ir.node(kind, inputs, attributes, outputs=[ir.Value(name=next(names))]))
        return nodes[-1].outputs[0]

    def ints(nodes: list[Node], *numbers: int) -> Value:
        return op(nodes, "Constant", value_ints=list(numbers))

    inside: list[Node] = []
    for each in writing.inputs[1:]:
        body.outputs.append(op(inside, "Identity", each))
        body.outputs[-1].type, body.outputs[-1].shape = each.type, each.shape
    dropped, body.outputs[place + 1] = body.outputs[place + 1], op(inside, "Identity", body.inputs[place + 2])
    body.extend(inside)
    while dropped is not body.inputs[place + 2] and not dropped.uses():
        node, dropped = dropped.producer(), dropped.producer().inputs[0]
        body.remove(node, safe=True)

    before: list[Node] = []
    loop.replace_input_with(place + 2, ints(before, 0))
    loop.prepend(before)
    loop.resize_outputs(len(loop.outputs) + 2)
    indices, rows = loop.outputs[-2:]
    indices.name, rows.name = next(names), next(names)
    # After no step, a runtime does not know the shape of the rows.
    indices = op(after, "Reshape", indices, ints(after, -1, 1))
    shape = op(after, "Concat", op(after, "Shape", indices, end=1), op(after, "Shape", first, start=1), axis=0)
    filled = op(after, "ScatterND", first, indices, op(after, "Reshape", rows, shape))
    filled.type, filled.shape, filled.name, result.name = result.type, result.shape, result.name, next(names)
    result.replace_all_uses_with(filled, replace_graph_outputs=True)
    loop.append(after)
    for each in result, body.inputs[place + 2], body.outputs[place + 1]:
        each.type, each.shape = ir.TensorType(ir.DataType.INT64), ir.Shape([1])
