"""One call for each of torch's own schemas that has a Scalar, with a bool in its place."""

import functools
import itertools

import torch

from tests.support import same

DTYPES = [getattr(torch, name, None) for name in ("bool", "uint8", "int32", "float32")]
NAMESPACES = ["torch", "torch.special", "torch._C._nn", "torch.linalg"]


def example(dtype):
    return torch.tensor([[1, 0, 2], [0, 0, 1], [3, 1, 0]]).to(dtype)


def other(dtype):
    return torch.tensor([[0, 3, 1], [1, 0, 0], [0, 1, 1]]).to(dtype)


def eager_takes(model, dtype):
    """False where eager refuses the call, gives no tensor, or is random."""
    try:
        model(example(dtype)).dim()
        same(model(other(dtype)), model(other(dtype)))
    except Exception:
        return False
    return True


def _argument(op, argument, flag):
    """Source text for one argument, or None to leave it at its default."""
    kind = str(argument.type)
    if "number" in kind or "Scalar" in kind:
        return str(flag)
    if argument.has_default_value():
        return None
    if kind == "Tensor":
        index = "x.long().clamp(0, 1)" + ("" if "scatter" in op else "[0]")
        return {"mask": "x.ne(0)", "condition": "x.ne(0)", "index": index}.get(argument.name, "x.t()")
    return {"int": "1", "List[int]": "[1, 2]", "float": "0.5", "bool": "False", "str": "'add'"}.get(kind, "None")


def _spellings(op):
    if hasattr(torch.Tensor, op):
        yield f"torch.Tensor.{op}"
    for namespace in NAMESPACES:
        short = op.replace(namespace.rpartition(".")[2] + "_", "")
        if hasattr(
            functools.reduce(lambda owner, part: getattr(owner, part, None), namespace.split(".")[1:], torch), short
        ):
            yield f"{namespace}.{short}"


def calls():
    """Yields the op's name and the source of a call on `x`."""
    seen = set()
    for schema, flag in itertools.product(torch._C._jit_get_all_schemas(), (True, False)):
        namespace, _, op = schema.name.partition("::")
        private = op.startswith("_") and not op.endswith("__")
        text = str(schema).partition("->")[0]
        if (
            namespace != "aten"
            or private
            or "backward" in op
            or "!) out" in text
            or "Dimname" in text
            or "names" in text
        ):
            continue
        if not any(
            str(a.type) in ("number", "Scalar", "Optional[number]", "Optional[Scalar]") for a in schema.arguments
        ):
            continue
        positional, named = len(text.partition(", *")[0].split(", ")), False
        parts = []
        for index, argument in enumerate(schema.arguments):
            value = _argument(op, argument, flag)
            named = named or value is None or index >= positional
            if value is not None:
                value = "x.clone()" if index == 0 and value == "x.t()" else value
                parts.append(f"{argument.name}={value}" if named else value)
        for spelling in _spellings(op):
            if spelling.startswith("torch.Tensor") and parts[0] not in ("x.clone()", "x.ne(0)"):
                continue
            source = f"{spelling}({', '.join(parts)})"
            if spelling.startswith("torch.Tensor"):
                source = f"{parts[0]}.{op}({', '.join(parts[1:])})"
            if source not in seen:
                seen.add(source)
                yield op, source
