"""The list of models. Each is a function that returns the model and its inputs, of which the first is the example."""

from typing import Callable, NamedTuple

from models import packages

ENTRIES = []


class Entry(NamedTuple):
    make: Callable
    package: str
    title: str
    fresh: bool

    @property
    def name(self):
        return self.make.__name__

    @property
    def group(self):
        """The module that has the model is named like the file that pins its package."""
        return self.make.__module__.rpartition(".")[2]

    def facts(self):
        version = packages.pins(self.group)[self.package]
        return {"name": self.name, "title": self.title, "package": f"{self.package} {version}", "fresh": self.fresh}


def published(package, title, fresh=False):
    """Lists a model. A `fresh` one was not at hand while the shims were written."""

    def add(make):
        ENTRIES.append(Entry(make, package, title, fresh))
        return make

    return add
