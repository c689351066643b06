"""Aims at the branches that lie on the other side of a captured branch, where the example never comes."""

from __future__ import annotations

from typing import Callable

from torchshims.core.places import Place
from torchshims.verifier.aiming.search import Search, Verdict
from torchshims.verifier.inputs.variations import Group, Variation

MOST_STARTS = 8  # Each costs a trace.


def aim(
    starts: list[Variation],
    branches: set[Place],
    search_from: Callable[[Variation], Search | None],
    groups: list[Group],
    verdict: Verdict,
) -> None:
    """Each input that has turned a branch serves as the example for another search."""
    turned: set[Place] = set()
    for count, start in enumerate(starts):
        search = search_from(start) if count < MOST_STARTS else None
        if search:
            search.turned.update(number for number, test in enumerate(search.tests) if test.place in turned)
            search.aim(groups, _renaming(start, search, verdict))
            starts += [_renamed(start, each) for each in search.turners(branches - turned)]
            turned.update(search.tests[number].place for number in search.turned)


def _renamed(start: Variation, variation: Variation) -> Variation:
    return variation._replace(name=f"{start.name}, with {variation.name}", axes=frozenset(), values_of=None)


def _renaming(start: Variation, search: Search, verdict: Verdict) -> Verdict:
    def judged(variation: Variation) -> bool | None:
        is_right = verdict(_renamed(start, variation))
        if is_right is not None:
            search.note(variation, is_right)
        return is_right

    return judged
