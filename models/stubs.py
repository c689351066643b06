"""Imports a package's model code without what it needs only for training, file formats or downloads."""

import contextlib
import importlib.machinery
import importlib.util
import sys
import types

# The stand-ins that were called or asked for something. A forward pass has to leave this empty.
used = set()


class _Anything(type):
    """A class that can be subclassed, called and used as a decorator, and has every attribute."""

    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return _anything(f"{cls.__name__}.{name}")


def _anything(name):
    def construct(self, *args, **kwargs):
        used.add(name)

    def decorate(self, function=None, *args, **kwargs):
        used.add(name)
        return function

    used.add(name)
    return _Anything(name, (), {"__init__": construct, "__call__": decorate})


class _Stub(types.ModuleType):
    __path__, __version__ = [], "2.99.0"

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return _anything(f"{self.__name__}.{name}")


class _Finder:
    def __init__(self, names):
        self.names = names

    def find_spec(self, name, path=None, target=None):
        if any(name == stubbed or name.startswith(stubbed + ".") for stubbed in self.names):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return _Stub(spec.name)

    def exec_module(self, module):
        pass


def load(module, stubbed="", bare=""):
    """Imports `module`. The modules in `stubbed` get stand-ins, and the packages in `bare` skip their `__init__`."""
    with _stubs(stubbed.split()):
        for name in bare.split():
            _skip_init(name)
        return importlib.import_module(module)


@contextlib.contextmanager
def _stubs(names):
    finder = _Finder(names)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        # Or torch would take them for the real packages.
        for name in [name for name, module in sys.modules.items() if type(module) is _Stub]:
            del sys.modules[name]


def _skip_init(name):
    if name not in sys.modules:
        sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, sys.modules[name])
