"""Whether a statement can change the model's result, if it runs on other values or not at all.

It cannot if it only computes, prints, raises, or stores where nothing but such statements read. Whatever is not known
to be one of these counts as a change.
"""

from __future__ import annotations

import ast
import logging
from types import FrameType
from typing import Hashable, Iterable

import torch

from torchshims.capture import checks, handlers, source
from torchshims.capture.harmless import printing, scopes
from torchshims.capture.harmless.readers import Found, Readers
from torchshims.capture.harmless.scopes import Scope
from torchshims.core import frames

_ADDERS = ("append", "extend", "add", "update", "setdefault", "clear")
_CONDITIONAL = (ast.IfExp, ast.BoolOp, ast.comprehension, ast.Lambda)
_MOST_STATEMENTS = 300


class Effects:
    """One search. It takes for harmless what it is already looking at, so a no ends it for good."""

    def __init__(self, readers: Readers) -> None:
        self._readers = readers
        self._seen: set[Hashable] = set()
        self._called: dict[int, Scope] = {}  # Their results and errors go to a statement that is being looked at.
        self._first: set[ast.AST] = set()  # the calls that are made before Python has learnt anything
        self.checks: list[tuple[str, ast.If | ast.Assert]] = []  # all that were met, each with its file
        self.raises = False

    def has_none(self, frame: FrameType) -> bool:
        """For the statement that this frame is running."""
        frame, nodes = source.running(frame)
        scope = scopes.of_frame(frame)
        for node in nodes:
            value = getattr(node, "value", None) or getattr(node, "test", None) or ast.Pass()
            if len(nodes) == 1 and not any(isinstance(each, _CONDITIONAL) for each in ast.walk(value)):
                self._first.update(each for each in ast.walk(value) if not self._seen)
            if not self._statement(node, scope):
                return False
        return bool(nodes)

    def _once(self, *key: Hashable) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _block(self, block: Iterable[ast.stmt], scope: Scope, in_loop: bool = False) -> bool:
        return all(self._statement(node, scope, in_loop) for node in block)

    def _statement(self, node: ast.stmt, scope: Scope, in_loop: bool = False) -> bool:
        if isinstance(node, (ast.Break, ast.Continue)):
            return in_loop
        if not self._once(node, id(scope.frame), id(scope) in self._called and id(scope)):
            return True
        if len(self._seen) > _MOST_STATEMENTS or handlers.catches(scope.code, [node.lineno]):
            return False
        if isinstance(node, (ast.If, ast.Assert)):
            self.checks.append((scope.code.co_filename, node))
        if isinstance(node, (ast.Raise, ast.Assert)):
            self.raises = True
            named = {getattr(each, "id", "") for each in ast.walk(node)}
            is_signal = not named.isdisjoint(checks.signals_in(scope.code))
            reaches_user = bool(scope.frame) or id(scope) in self._called
            return reaches_user and not is_signal and (isinstance(node, ast.Raise) or self._computes(node.test, scope))
        if isinstance(node, ast.If):
            return self._computes(node.test, scope) and self._block(node.body + node.orelse, scope, in_loop)
        if isinstance(node, ast.For):
            header = self._computes(node.iter, scope) and self._store(node.target, scope)
            return header and self._block(node.body, scope, True) and self._block(node.orelse, scope, in_loop)
        if isinstance(node, ast.With):
            is_torchs = all("id='torch'" in ast.dump(each) and not each.optional_vars for each in node.items)
            return is_torchs and self._block(node.body, scope, in_loop)
        if isinstance(node, ast.Assign):
            if isinstance(scope.value_of(node.value), (torch.nn.Module, torch.nn.Parameter)):  # torch registers these.
                return False
            return self._computes(node.value, scope) and all(self._store(each, scope) for each in node.targets)
        if isinstance(node, (ast.AnnAssign, ast.AugAssign)):
            is_new = isinstance(node, ast.AnnAssign) or _is_immutable(node, scope)
            return is_new and self._computes(node.value, scope) and self._store(node.target, scope)
        if isinstance(node, ast.Return) and scope.code.co_name == "<lambda>" and _is_for_its_effect(node.value, scope):
            return self._gives_none(node.value, scope)  # type: ignore[arg-type]
        if isinstance(node, ast.Return):
            return self._computes(node.value, scope) and (id(scope) in self._called or self._returns(scope))
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            call = node.value
            return self._gives_none(call, scope) or (
                self._arguments(call, scope) and self._function(call.func, scope, True)
            )
        return isinstance(node, (ast.Pass, ast.Import)) or (
            isinstance(node, ast.Expr) and self._computes(node.value, scope)
        )

    def _gives_none(self, call: ast.Call, scope: Scope) -> bool:
        """Whether it prints, or adds to a container that nothing depends on."""
        if printing.prints(call, scope, self._readers.snapshot.names()):
            return self._arguments(call, scope)
        if not isinstance(call.func, ast.Attribute) or call.func.attr not in _ADDERS:
            return False
        return self._arguments(call, scope) and self._all(self._readers.of_container(call.func.value, scope))

    def _arguments(self, call: ast.Call, scope: Scope) -> bool:
        parts = [call.func, *call.args, *(each.value for each in call.keywords)]
        return all(self._computes(each, scope) for each in parts)

    def _computes(self, expression: ast.expr | None, scope: Scope) -> bool:
        for node in ast.walk(expression) if expression else ():
            if type(node).__name__ in ("Yield", "YieldFrom", "Await", "NamedExpr"):
                return False
            held = (
                scope.value_of(node.value) if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load) else ()
            )
            if getattr(held, "default_factory", None) if isinstance(held, dict) else False:  # Reading adds a key.
                if not self._all(self._readers.of_container(node.value, scope)):  # type: ignore[attr-defined]
                    return False
            if isinstance(node, ast.Call) and not self._call(node, scope):
                return False
        return True

    def _call(self, call: ast.Call, scope: Scope) -> bool:
        given = [*call.args, *(each.value for each in call.keywords)]
        callee = scope.value_of(call.func)
        if printing.only_computes(call, scope) or callee is logging.getLogger:
            handed = [*call.args[: callee is map], *(each.value for each in call.keywords if each.arg == "key")]
            handed += [each for each in given if scopes.python_function(scope.value_of(each))]
            return all(isinstance(each, ast.Lambda) or self._call(ast.Call(each, [], []), scope) for each in handed)
        # A part of the model that runs anyway, on its variables, answers for its own decisions.
        is_python = issubclass(type(callee), torch.nn.Module) or scopes.python_function(callee)
        if is_python and call in self._first and all(isinstance(each, (ast.Name, ast.Attribute)) for each in given):
            return True
        return self._function(call.func, scope)

    def _function(self, callee: ast.expr, scope: Scope, is_for_effect: bool = False) -> bool:
        function = scope.value_of(callee)
        # A cached function that is called for its effect, as to warn once, keeps only its None.
        is_cached = is_for_effect and type(function) is type(printing.compiled_calls)
        function = scopes.python_function(function.__wrapped__ if is_cached else function)  # type: ignore[attr-defined]
        tree = function and source.of(function.__code__)
        if not function or not tree:
            return False
        inner = scopes.of_function(function)
        if scope.frame or id(scope) in self._called:
            self._called[id(inner)] = inner
        return not self._once(function, id(inner) in self._called) or self._block(tree.body, inner)

    def _returns(self, scope: Scope) -> bool:
        """The rest of the function may be skipped, and the caller gets the value."""
        caller, function = scope.frame and scope.frame.f_back, source.of(scope.code)
        if not caller or not function or not frames.is_users(caller.f_code.co_filename) or frames.is_stand_in(caller):
            return False
        return self._block(function.body, scope) and self.has_none(caller)

    def _store(self, target: ast.expr, scope: Scope) -> bool:
        if isinstance(target, (ast.Tuple, ast.List)):
            return all(self._store(each, scope) for each in target.elts)
        if isinstance(target, ast.Subscript):
            return self._computes(target, scope) and self._all(self._readers.of_container(target.value, scope))
        if isinstance(target, ast.Name) and scope.is_local(target.id) and id(scope) in self._called:
            return True  # All of that function's statements are being looked at.
        return self._all(self._readers.of_variable(target, scope))

    def _all(self, readers: Found) -> bool:
        return readers is not None and all(self._statement(node, scope) for node, scope in readers)


def _is_for_its_effect(value: ast.expr | None, scope: Scope) -> bool:
    """As in the hook `lambda module, args, y: kept.append(y.numpy())`."""
    return isinstance(value, ast.Call) and (
        printing.prints(value, scope) or getattr(value.func, "attr", "") == "append"
    )


def _is_immutable(node: ast.AugAssign, scope: Scope) -> bool:
    """Otherwise `+=` writes to an object that others may hold."""
    is_text = isinstance(node.value, ast.JoinedStr) or type(source.literal(node.value)) is str
    held = scope.value_of(node.target.value) if isinstance(node.target, ast.Subscript) else None
    values = held.values() if isinstance(held, dict) else [scope.value_of(node.target)]
    return is_text or all(isinstance(each, (int, float, str)) for each in values)
