"""Renames nodes in an ONNX file's bytes, for releases of torch that export without the onnx package."""

from __future__ import annotations

from typing import Callable, Iterator, Mapping

# The numbers of these fields in onnx.proto.
_GRAPH, _NODE, _OUTPUT, _NAME, _FUNCTION, _NODE_OF_FUNCTION = 7, 1, 2, 3, 25, 7


def renamed(model: bytes, names: Mapping[str, str]) -> bytes:
    """`names` has the new name of a node under the name of its output."""

    def rename(node: bytes) -> bytes:
        fields = list(_fields(node))
        name = next((names.get(content.decode()) for number, _, content in fields if number == _OUTPUT), None)
        others = (whole for number, whole, _ in fields if number != _NAME)
        return node if name is None else b"".join([*others, _field(_NAME, name.encode())])

    model = _changed(model, _FUNCTION, lambda function: _changed(function, _NODE_OF_FUNCTION, rename))
    return _changed(model, _GRAPH, lambda graph: _changed(graph, _NODE, rename))


def _changed(message: bytes, wanted: int, change: Callable[[bytes], bytes]) -> bytes:
    fields = _fields(message)
    return b"".join(_field(number, change(content)) if number == wanted else whole for number, whole, content in fields)


def _fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each field's number, its bytes, and those of its content. These messages hold only ints and sized fields."""
    end = 0
    while end < len(message):
        start = end
        key, end = _read(message, end)
        size, content = _read(message, end)
        end = content + size if key & 7 == 2 else content
        yield key >> 3, message[start:end], message[content:end]


def _read(message: bytes, place: int) -> tuple[int, int]:
    """A varint, and where it ends."""
    number = shift = 0
    while message[place] & 128:
        number, shift, place = number | (message[place] & 127) << shift, shift + 7, place + 1
    return number | message[place] << shift, place + 1


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
