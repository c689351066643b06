"""Finds the statements that may read what a model stores: in its function, or in all the code that it can reach."""

from __future__ import annotations

import ast
import collections
import functools
import inspect
import operator
import sys
from traceback import walk_stack
from types import CodeType, FunctionType, MethodType
from typing import List, Optional, Tuple

import torch

from torchshims.capture import handlers, source
from torchshims.capture.flattening import state
from torchshims.capture.harmless import scopes
from torchshims.capture.harmless.scopes import Scope
from torchshims.capture.snapshot import Snapshot, names
from torchshims.core import frames

Found = Optional[List[Tuple[ast.stmt, Scope]]]  # None if they cannot be told

_CONTAINERS = (
    list,
    dict,
    set,
    collections.OrderedDict,
    collections.defaultdict,
    collections.deque,
    collections.Counter,
)
_LITERALS = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)
_BY_NAME = ("getattr", "hasattr")
_HIDING = {*names.DYNAMIC, "globals", "locals", "eval", "exec"} - {*_BY_NAME}


class Readers:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._functions = functools.lru_cache(1)(functools.partial(_users_functions, snapshot))
        self._keys: dict[
            int, tuple[object, list[object]]
        ] = {}  # Each holds its container, so that the id stays its own.

    def of_variable(self, node: ast.expr, scope: Scope) -> Found:
        """For a name or an attribute that is being bound."""
        if isinstance(node, ast.Name):
            return _of_local(node.id, scope) if scope.is_local(node.id) else self._of_shared(node.id, None, scope)
        owner = scope.value_of(node.value) if isinstance(node, ast.Attribute) else scopes.UNKNOWN
        return self._of_shared(node.attr, owner, scope) if self._is_plain(owner, getattr(node, "attr", "")) else None  # type: ignore[attr-defined]

    def of_container(self, node: ast.expr, scope: Scope) -> Found:
        """For a list, a dict or a set that is being added to. No other variable may hold it."""
        if isinstance(node, ast.Subscript):  # as in `self.stats["loss"].append(...)`
            outer = scope.value_of(node.value)
            is_own = isinstance(outer, dict) and self._keys_of(outer) and all(map(self._is_item, outer.values()))
            return self.of_container(node.value, scope) if is_own else None
        name = getattr(node, "id", None) or getattr(node, "attr", "")
        if isinstance(node, ast.Name) and scope.is_local(name):
            return _of_local(name, scope) if _is_always_new(name, [scope.code]) else None
        container, owner = scope.value_of(node), scope.value_of(node.value) if isinstance(node, ast.Attribute) else None
        keys = set(self._keys_of(container)) if type(container) in _CONTAINERS else {None}
        is_new = not keys and _is_always_new(name, [each.__code__ for each in self._functions()])
        is_torchs = name in _named_by_libraries(torch.nn.Module) or name in _named_by_libraries(type(owner))  # type: ignore[arg-type]
        return self._of_shared(name, owner, scope) if (keys == {name} or is_new) and not is_torchs else None

    def _keys_of(self, container: object) -> list[object]:
        if id(container) not in self._keys:
            self._keys[id(container)] = container, self.snapshot.keys_of(container)
        return self._keys[id(container)][1]

    def _is_item(self, value: object) -> bool:
        return type(value) in _CONTAINERS and len(self._keys_of(value)) <= 1

    def _is_plain(self, owner: object, name: str) -> bool:
        """Whether to set this attribute does no more than store it, where torch's own code will not look."""
        kind = type(owner)
        if issubclass(kind, (torch.Tensor, type)) or not self.snapshot.knows(owner) or hasattr(kind, "__iter__"):
            return False
        is_stored = kind.__setattr__ in (object.__setattr__, torch.nn.Module.__setattr__)
        is_stored = is_stored and not inspect.isdatadescriptor(inspect.getattr_static(kind, name, None))
        is_registered = any(name in getattr(owner, "__dict__", {}).get(each, ()) for each in names.REGISTERED)
        return is_stored and not is_registered and name not in _named_by_libraries(kind)  # type: ignore[arg-type]

    def _of_shared(self, name: str, owner: object, running: Scope) -> Found:
        """For an attribute of `owner`, or with None for a global or the variable of a closure."""
        codes = {part for each in self._functions() for part in _parts(each.__code__)}
        is_mangled = name.startswith("__")
        is_returned = state.are_objects_read.get() and owner is not None and not isinstance(owner, torch.nn.Module)
        if (
            is_mangled
            or is_returned
            or not codes.issuperset(_running())
            or any(_may_hide(code, name) for code in codes)
        ):
            return None
        found = []
        for function in self._functions():
            code = function.__code__
            if name not in names.in_code(code) and name not in code.co_freevars + code.co_cellvars:
                continue
            tree, is_method = (
                source.of(code),
                any(vars(base).get(function.__name__) is function for base in type(owner).__mro__),
            )
            if tree is None:
                return None
            scope = (
                running
                if code is running.code
                else scopes.of_function(MethodType(function, owner) if is_method else function)
            )
            own = (
                None
                if is_method or scope is running or not self._is_method_of_another(function)
                else code.co_varnames[0]
            )
            found += [(each.node, scope) for each in tree.statements if _reads(each, name, owner is None, own)]
        return found

    def _is_method_of_another(self, function: FunctionType) -> bool:
        kinds = {base for each in self.snapshot.modules for base in type(each).__mro__}
        return bool(function.__code__.co_argcount) and any(
            vars(kind).get(function.__name__) is function for kind in kinds
        )


def _users_functions(snapshot: Snapshot) -> list[FunctionType]:
    """None count if the model holds a reader that has no code."""
    is_hidden = bool(snapshot.find(operator.attrgetter))
    return [
        each for each in snapshot.find(FunctionType) if frames.is_users(each.__code__.co_filename) and not is_hidden
    ]


def _reads(statement: source.Statement, name: str, is_variable: bool, other_self: str | None) -> bool:
    """A call of a method of that name does not count, nor does `self.name` in the class of another object."""
    if is_variable or f".{name}" not in statement.reads:
        return is_variable and not statement.reads.isdisjoint((name, f".{name}"))
    nodes = list(ast.walk(statement.node))
    called = {each.func for each in nodes if isinstance(each, ast.Call) and name in dir(torch.Tensor)}
    updated = getattr(statement.node, "target", None)
    reads = (
        each
        for each in nodes
        if isinstance(each, ast.Attribute) and (isinstance(each.ctx, ast.Load) or each is updated)
    )
    return any(
        each.attr == name and each not in called and getattr(each.value, "id", 0) != other_self for each in reads
    )


def _of_local(name: str, scope: Scope) -> Found:
    function = source.of(scope.code)
    if not function or name.startswith("__") or not _HIDING.isdisjoint(scope.code.co_names):
        return None
    # Inside a later loop that binds it anew, it is another value.
    loops = (each.node for each in function.statements if getattr(getattr(each.node, "target", None), "id", 0) == name)
    line = scope.frame.f_lineno if scope.frame else sys.maxsize
    later = (each for each in loops if isinstance(each, ast.For) and each.lineno > line)
    rebound = {node for loop in later for part in loop.body for node in ast.walk(part)}
    return [(each.node, scope) for each in function.statements if name in each.reads and each.node not in rebound]


def _is_always_new(name: str, codes: list[CodeType]) -> bool:
    """Whether this code binds that name, and only ever to a new container."""
    trees = [source.of(code) for code in codes if name in (*code.co_names, *code.co_varnames, *code.co_cellvars)]
    statements = [each.node for tree in filter(None, trees) for each in tree.statements]
    made = {
        each.targets[0]
        for each in statements
        if isinstance(each, ast.Assign) and isinstance(each.value, _LITERALS) and len(each.targets) == 1
    }
    nodes = (
        node for each in statements for node in ast.walk(each) if isinstance(getattr(node, "ctx", None), ast.Store)
    )
    bound = {node for node in nodes if name in (getattr(node, "id", None), getattr(node, "attr", None))}
    is_argument = any(name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] for code in codes)
    return bool(bound) and bound <= made and None not in trees and not is_argument


def _running() -> list[CodeType]:
    """The user's code on the stack. If the snapshot has missed some of that, it may have missed a reader too."""
    found = []
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") in handlers.ENTRIES:
            break
        found += [frame.f_code] * (frames.is_users(frame.f_code.co_filename) and not frames.is_stand_in(frame))
    return found


def _parts(code: CodeType) -> list[CodeType]:
    return [code, *(part for each in code.co_consts if type(each) is CodeType for part in _parts(each))]


def _may_hide(code: CodeType, name: str) -> bool:
    """Whether it may read that attribute in a way that does not show as one."""
    if not _HIDING.isdisjoint(code.co_names) or set(_BY_NAME).isdisjoint(code.co_names):
        return not _HIDING.isdisjoint(code.co_names)
    tree = source.of(code)
    nodes = [node for part in (tree.body if tree else ()) for node in ast.walk(part)]
    calls = [each for each in nodes if isinstance(each, ast.Call) and getattr(each.func, "id", 0) in _BY_NAME]
    asked = {source.literal(each.args[1]) if each.args[1:] else None for each in calls}
    return (
        name in asked
        or None in asked
        or len(calls) != sum(getattr(each, "id", 0) in _BY_NAME for each in nodes)
        or not calls
    )


@functools.lru_cache(maxsize=256)
def _named_by_libraries(kind: type) -> frozenset[str]:
    """By the methods that this class has from torch or from Python's library."""
    members = (each for base in kind.__mro__ for each in vars(base).values() if type(each) is FunctionType)
    codes = (each.__code__ for each in members if not frames.is_users(each.__code__.co_filename))
    return frozenset().union(*map(names.in_code, codes))
