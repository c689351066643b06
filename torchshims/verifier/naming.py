"""Finds the axes that move together. An ONNX file has one name for them, and one for each output."""

from __future__ import annotations

import contextlib
import itertools
from typing import Collection, Iterator, NamedTuple, Sequence

from torchshims.capture.flattening import paths, results
from torchshims.core.aliases import Passed
from torchshims.core.calls import Refusal
from torchshims.verifier.eager import Eager, Unusable
from torchshims.verifier.inputs.arguments import Arguments
from torchshims.verifier.inputs.variations import Axis, Example, Group, Variation

_MOST_FOR_PAIRS = 6  # axes in a group


class Names(NamedTuple):
    outputs: Sequence[str] = ()  # none for a result with objects, whose parts the capture has to name itself
    axes: dict[str, dict[int, str]] = {}  # by input or output

    def are_parted_by(self, arguments: Arguments) -> bool:
        """Whether this input gives several sizes to axes of one name."""
        sizes: dict[str, int] = {}
        for name, tensor in zip(arguments.identifiers(), arguments.tensors().values()):
            for axis, shared in self.axes.get(name, {}).items():
                if sizes.setdefault(shared, tensor.shape[axis]) != tensor.shape[axis]:
                    return True
        return False


def find(example: Example, eager: Eager, cases: Sequence[Variation], dynamic: Collection[Axis]) -> Names:
    """`cases` are the inputs that eager takes. Axes get one name if they have the same size in each."""
    inputs = example.arguments.identifiers()
    # A size of 1 may only broadcast.
    cases = [case for case in cases if not case.values_of and case.size != 1]
    cases += _apart(example, eager, cases[:])
    sizes = [[each.shape for each in case.make().tensors().values()] for case in cases]
    names: dict[tuple[int, ...], str] = {}
    axes: dict[str, dict[int, str]] = {name: {} for name in inputs}
    for index, axis in sorted(dynamic):
        seen, own = tuple(each[index][axis] for each in sizes), f"{inputs[index]}_{axis}"
        axes[inputs[index]][axis] = names.setdefault(seen, own) if len(set(seen)) > 1 else own
    outputs: dict[str, Passed] = {}
    with contextlib.suppress(Refusal):
        outputs = results.named(eager.result, inputs)
    shapes = [eager.shapes.get(case.name, ()) for case in cases]
    tensors = {name: each for name, each in outputs.items() if paths.is_tensor(each)}
    if all(list(map(len, each)) == [tensor.dim() for tensor in tensors.values()] for each in shapes):
        for place, (name, tensor) in enumerate(tensors.items()):
            moves = {axis: tuple(each[place][axis] for each in shapes) for axis in range(tensor.dim())}
            axes[name] = {axis: names[seen] for axis, seen in moves.items() if seen in names}
    return Names(() if eager.objects else list(outputs), axes)


def _apart(example: Example, eager: Eager, cases: Sequence[Variation]) -> Iterator[Variation]:
    """Axes are moved together because their sizes are equal in the example, which may be by chance."""
    for group in dict.fromkeys(case.axes for case in cases if len(case.axes) > 1):
        size = next(case.size for case in cases if case.axes == group)
        for part in _parts(group):
            # A model may well take a mask of another size, and read only its start or pad it.
            if any(all(example.is_mask(index) for index, _ in side) for side in (part, group - part)):
                continue
            with contextlib.suppress(Unusable):
                for axes in part, group - part:
                    eager.on(example.resized(axes, size))
                yield example.resized(part, size)


def _parts(group: Group) -> Iterator[Group]:
    axes = sorted(group)
    if len(axes) > _MOST_FOR_PAIRS:  # Such are the tensors of a cache, which come one after the other.
        return (frozenset(axes[:end]) for end in (1, 2, -2, -1))
    counts = range(1, min(2, len(axes) // 2) + 1)
    return (frozenset(part) for count in counts for part in itertools.combinations(axes, count))
