"""The list of models. Each is a function that returns the model and its inputs, of which the first is the example."""

from typing import Callable, NamedTuple

from models import packages

ENTRIES = []


class Entry(NamedTuple):
    make: Callable
    package: str
    title: str
    group: str  # the file of requirements/ that pins its package
    unseen: bool = False

    @property
    def name(self):
        return self.make.__name__

    def facts(self):
        version = packages.pins(self.group)[self.package]
        return {"name": self.name, "title": self.title, "package": f"{self.package} {version}", "unseen": self.unseen}


def published(package, title, group=None, unseen=False):
    """Lists a model. Its group is by default the name of its module."""

    def add(make):
        ENTRIES.append(Entry(make, package, title, group or make.__module__.rpartition(".")[2], unseen))
        return make

    return add
