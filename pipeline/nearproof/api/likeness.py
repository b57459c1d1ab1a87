"""Compares a class in memory with the one that its gathered source defines.

Decorators, bases, defaults and attributes were evaluated when the class was defined, and the names
in them may have been given other values since.
"""

import ast
import linecache
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any

import numpy as np

_FILE = "<gathered source>"


def first_difference(original: type, source: str) -> str | None:
    """The name of a part that `source` would define otherwise. Raises whatever that raises."""
    scope: dict[str, Any] = {"__name__": original.__module__}
    exec(compile(source, _FILE, "exec"), scope)
    name = original.__name__
    return next(_Comparison(source, scope).differences(name, original, scope[name]), None)


class _Comparison:
    def __init__(self, source: str, scope: Mapping[str, Any]) -> None:
        self._source, self._scope = source, scope
        self._seen: dict[tuple[int, int], object] = {}

    def differences(self, name: str, old: Any, new: Any) -> Iterator[str]:
        if old is new or (id(old), id(new)) in self._seen:
            return
        self._seen[id(old), id(new)] = old, new  # which keeps their ids from being used again
        before, after = self._parts(old), self._parts(new)
        if isinstance(new, FunctionType) and new.__globals__ is self._scope:
            after = {key: self._scope[key] for key in before.keys() & self._scope.keys()} | after
        if before.keys() != after.keys() or before.pop("") != after.pop(""):
            yield name
            return
        for key, part in before.items():
            is_member = isinstance(old, type) and not key.startswith(" ")
            yield from self.differences(f"{name}.{key}" if is_member else name, part, after[key])

    def _parts(self, value: Any) -> dict[str, Any]:
        """What makes it what it is. The part with no name is compared as it stands."""
        kind = type(value).__name__
        if isinstance(value, type):
            members = {
                key: member
                for key, member in vars(value).items()
                if not key.startswith(("__", "_abc_")) or isinstance(member, FunctionType)
            }
            members.pop("__annotate_func__", None)
            return {"": value.__name__, " bases": (type(value), *value.__bases__), **members}
        if isinstance(value, FunctionType):
            cells = {}
            for key, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                with suppress(ValueError):  # it is empty
                    cells[key] = cell.cell_contents
            defaults = value.__defaults__, value.__kwdefaults__
            return {"": self._bodies(value), " defaults": defaults, **cells}
        if isinstance(value, property):
            return {"": kind, "functions": (value.fget, value.fset, value.fdel)}
        if callable(getattr(value, "__wrapped__", None)):  # a cache or a compiler has its own state
            return {"": kind, "function": value.__wrapped__}
        if isinstance(value, np.ndarray):
            return {"": (value.dtype, value.shape), "values": value.tobytes()}
        if type(value) in (list, tuple, dict):
            items = value.items() if isinstance(value, dict) else value
            return {"": kind, **{str(n): item for n, item in enumerate(items)}}
        if type(value) in (set, frozenset):
            return {"": sorted(map(repr, value))}
        if type(value) in (bool, int, float, complex, str, bytes):
            return {"": repr(value)}
        try:
            state = value.__reduce_ex__(4)
        except Exception:  # such as a lock, or a module
            return {"": (kind, getattr(value, "__name__", None))}
        return {"": kind, "state": [list(p) if isinstance(p, Iterator) else p for p in state]}

    def _bodies(self, function: FunctionType) -> list[str]:
        """From the source, because bytecode depends on what stood around a definition."""
        code = function.__code__
        is_gathered = code.co_filename == _FILE
        text = self._source if is_gathered else "".join(linecache.getlines(code.co_filename))
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
                first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
                if first == code.co_firstlineno:  # a string of many lines may have been dedented
                    return ["".join(ast.unparse(statement).split()) for statement in node.body]
        return [code.co_name]
