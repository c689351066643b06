"""Writes the TorchScript that takes a call's arguments apart, checks its constants, and builds its result."""

from __future__ import annotations

import math
from typing import Mapping, Sequence

from torchshims.capture import trees
from torchshims.capture.flattening import paths
from torchshims.capture.flattening.paths import Path
from torchshims.core.aliases import Passed


def source(
    name: str, is_method: bool, arguments: Mapping[str, object], inputs: Sequence[Path], callee: str, result: object
) -> str:
    """`callee` takes the tensors at `inputs`, and gives one for each `...` in `result`."""
    body = _Body(inputs)
    names = paths.identifiers(arguments, "input")
    types = [body.type_of(value, (key,)) for key, value in arguments.items()]
    for variable, (key, value) in zip(names, arguments.items()):
        body.take(variable, value, (key,))
    body.lines.append(f"_tensors = {callee}({', '.join(body.variables[path] for path in inputs)})")
    returned = body.give(result)
    parameters = ["self"] * is_method + [f"{variable}: {kind}" for variable, kind in zip(names, types)]
    return "\n    ".join([f"def {name}({', '.join(parameters)}):", *body.lines, f"return {returned}\n"])


def _literal(value: Passed) -> str:
    if isinstance(value, str):  # TorchScript knows no escape but the octal one.
        plain = b" !#$%&()*+,-./:;<=>?@[]^_`{|}~'"
        text = (chr(b) if bytes([b]).isalnum() or b in plain else f"\\{b:03o}" for b in value.encode())
        return f'"{"".join(text)}"'
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)


def _inferred(value: Passed) -> str | None:
    """The type that TorchScript finds for this value by itself, as it has to for an entry of a mixed dict."""
    if paths.is_tensor(value) or type(value) in paths.CONSTANTS:
        return "Tensor" if paths.is_tensor(value) else "None" if value is None else type(value).__name__
    if not isinstance(value, (tuple, list, dict)) or hasattr(value, "_fields"):
        return None
    inner = [_inferred(item) for _, item in trees.items(value)]
    if None in inner or not inner:
        return None
    if isinstance(value, tuple):
        return _tuple(inner)
    if len(set(inner)) > 1:
        return None
    return (
        f"List[{inner[0]}]" if isinstance(value, list) else _key_type(value) and f"Dict[{_key_type(value)}, {inner[0]}]"
    )


def _key_type(mapping: Passed) -> str | None:
    kinds = set(map(type, mapping)) or {str}
    return kinds.pop().__name__ if kinds in ({str}, {int}) else None


def _tuple(types: Sequence[str | None]) -> str:
    return f"Tuple[{', '.join(map(str, types)) or '()'}]"


class _Body:
    def __init__(self, inputs: Sequence[Path]) -> None:
        self.lines: list[str] = []
        self.variables: dict[Path, str] = {}
        self._inputs, self._given = inputs, 0

    def _inside(self, path: Path) -> list[Path]:
        return [each for each in self._inputs if each[: len(path)] == path]

    def type_of(self, value: Passed, path: Path) -> str:
        if type(value) is bool:
            return "Optional[bool]"  # torch would take None for False.
        if paths.is_tensor(value) or type(value) in paths.CONSTANTS:
            return str(_inferred(value))
        return self._container_type(value, path) or _tuple(["Tensor"] * len(self._inside(path)))

    def _container_type(self, value: Passed, path: Path) -> str | None:
        """None for what is passed as a tuple of its tensors."""
        if isinstance(value, trees.SEQUENCES):
            inner = [self.type_of(item, (*path, key)) for key, item in trees.items(value)]
            return f"List[{inner[0]}]" if isinstance(value, list) and len(set(inner)) == 1 else _tuple(inner)
        if not isinstance(value, trees.MAPPINGS) or not _key_type(value):
            return None
        kinds = {self.type_of(item, (*path, key)) for key, item in trees.items(value)} or {"Tensor"}
        if len(kinds) > 1 and not all(map(_inferred, value.values())):
            return None
        return f"Dict[{_key_type(value)}, {kinds.pop() if len(kinds) == 1 else 'Any'}]"

    def _require(self, test: str, path: Path, what: str) -> None:
        message = f"torchshims guard: this model was traced for a call in which {paths.described(path)} {what}"
        self.lines.append(f"assert {test}, {_literal(message)}")

    def _variable(self, expression: str, kind: str = "") -> str:
        self.lines.append(f"_{len(self.lines)}{kind and f': {kind}'} = {expression}")
        return f"_{len(self.lines) - 1}"

    def take(self, variable: str, value: Passed, path: Path) -> None:
        if paths.is_tensor(value):
            self.variables[path] = variable
        elif type(value) in paths.CONSTANTS:
            self._check(variable, value, path)
        else:
            kind = self._container_type(value, path)
            if kind is None:
                self.variables.update((each, f"{variable}[{at}]") for at, each in enumerate(self._inside(path)))
            else:
                self._open(variable, kind, value, path)

    def _check(self, variable: str, value: Passed, path: Path) -> None:
        if value is not None:  # Its type takes nothing else.
            test = f"{variable} == {_literal(value)}" if value == value else f"{variable} != {variable}"
            if type(value) is bool:  # torch 1.8 cannot compare bools.
                test = variable if value else f"not {variable}"
            self._require(f"{variable} is not None and {test}", path, f"is {value!r}")

    def _open(self, variable: str, kind: str, value: Passed, path: Path) -> None:
        if kind.startswith(("List", "Dict")):
            self._require(f"len({variable}) == {len(value)}", path, f"has {len(value)} items")
        if kind.startswith("Dict") and len(value):  # The model may go through them in their order.
            keys = f"[{', '.join(map(_literal, value))}]"
            self._require(f"list({variable}.keys()) == {keys}", path, f"has the keys {list(value)}")
        for key, item in trees.items(value):
            inner = self._variable(f"{variable}[{_literal(key)}]")
            if kind.endswith(", Any]") and kind.count("[") == 1:
                wanted = "NoneType" if item is None else _inferred(item)
                self._require(f"isinstance({inner}, {wanted})", (*path, key), f"has the type {wanted}")
            self.take(inner, item, (*path, key))

    def give(self, result: Passed) -> str:
        if result is ...:
            self._given += 1
            return f"_tensors[{self._given - 1}]"
        if isinstance(result, tuple):
            return f"({''.join(f'{self.give(each)}, ' for each in result)})"
        if not isinstance(result, dict):
            return _literal(result)
        variable = self._variable("{}", f"Dict[str, {'Tensor' if set(result.values()) <= {...} else 'Any'}]")
        self.lines += [f"{variable}[{_literal(key)}] = {self.give(each)}" for key, each in result.items()]
        return variable
