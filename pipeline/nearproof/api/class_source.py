"""A class of a notebook or a script, as a file of its own.

A pickle would tie the stage to this Python's version, and nobody could read it in the run's folder.
So the file has the class's source, after whatever that refers to.
"""

import ast
import builtins
import inspect
import linecache
import symtable
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from types import FunctionType, ModuleType
from typing import Any

from nearproof.api.likeness import first_difference
from nearproof.errors import InputError

_ADVICE = "Pass it in `settings`, make it inside the class, or submit a file."
_STALE = (
    "If a name in its definition has changed since, run its cell again. Make any value that "
    "varies in `__init__`."
)


def source_of(index_class: type) -> str:
    gathered = _Gathered(index_class.__module__)
    gathered.bind(index_class.__name__, index_class)
    source = "\n\n".join(["from __future__ import annotations", *gathered.statements]) + "\n"
    try:
        part = first_difference(index_class, source)
    except Exception as error:
        raise InputError(
            f"{index_class.__name__} cannot be defined again from its source: {error!r}. {_STALE}"
        ) from error
    if part:
        raise InputError(f"{part} is not what its source would define now. {_STALE}")
    return source


class _Gathered:
    def __init__(self, home: str) -> None:
        self._home = home
        self._bound: dict[str, object] = {}
        self.statements: list[str] = []

    def bind(self, name: str, value: Any) -> None:
        if name in self._bound:
            if self._bound[name] is not value:
                raise InputError(f"the class uses two things named {name}: run its cell again")
            return
        self._bound[name] = value
        own_name = getattr(value, "__name__", None)
        if isinstance(value, ModuleType):
            self.statements.append(f"import {own_name} as {name}")
        elif not callable(value) or not own_name:
            self.statements.append(f"{name} = {_literal(name, value)}")
        elif getattr(value, "__module__", None) != self._home:
            self.statements.append(_imported(name, value))
        elif name != own_name and own_name.isidentifier():
            self.bind(own_name, value)
            self.statements.append(f"{name} = {own_name}")
        else:
            self._define(name, value)

    def _define(self, name: str, value: Any) -> None:
        code, known = _definition(name, value), dict(vars(sys.modules[self._home]))
        for function in _functions(value):
            if function.__module__ == self._home:
                cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
                known |= function.__globals__ | {key: cell.cell_contents for key, cell in cells}
        known |= {base.__name__: base for base in getattr(value, "__bases__", ())}
        code = _as_evaluated(code, value, known)
        table = symtable.symtable(f"from __future__ import annotations\n{code}", name, "exec")
        for used in sorted(set(_globals_in(table)) & known.keys() - {name}):
            if not used.startswith("__"):
                self.bind(used, known[used])
        tree = ast.parse(code)
        self.statements += [*_submodules_in(tree, known), code]
        if isinstance(node := tree.body[0], ast.ClassDef):
            self._update(name, value, node)

    def _update(self, name: str, index_class: type, node: ast.ClassDef) -> None:
        """Attributes may have been set since the definition, as in `Index.nlist = 64`."""
        defined = {each.name for each in node.body if hasattr(each, "name")}
        stored = (each for statement in node.body for each in ast.walk(statement))
        assigned = {each.id for each in stored if isinstance(each, ast.Name)} - defined
        for key, value in vars(index_class).items():
            if key.startswith(("__", "_abc_")):
                continue
            if _is_literal(value):
                self.statements.append(f"{name}.{key} = {value!r}")
            elif key not in defined | assigned or _is_from_outside(value, index_class):
                raise InputError(f"{name}.{key} was set outside the class. {_ADVICE}")


def _as_evaluated(code: str, value: Any, known: dict[str, Any]) -> str:
    """With the values that defaults, bases and attributes got, whatever their names mean now.

    One that is no literal gets a new name in `known`.
    """
    text, edits = code.encode(), list[tuple[int, int, str]]()
    starts = [0, *accumulate(map(len, text.splitlines(keepends=True)))]
    local = vars(value) if inspect.isclass(value) else {}
    for node, found in _evaluated(ast.parse(code).body[0], value):
        if isinstance(node, ast.Name) and known.get(node.id, vars(builtins).get(node.id)) is found:
            continue
        if _is_literal(found):
            new = repr(found)
        elif isinstance(node, ast.Name) and node.id not in local:
            known[new := f"{node.id}_of_{value.__name__}_{len(edits)}".lstrip("_")] = found
        else:
            continue
        end = starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
        edits.append((starts[node.lineno - 1] + node.col_offset, end, new))
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new.encode() + text[end:]
    return text.decode()


def _evaluated(node: ast.stmt, value: Any) -> Iterator[tuple[ast.expr, Any]]:
    """The expressions of a definition whose results can be read from what it defined."""
    if isinstance(node, ast.FunctionDef):
        for function in _functions(value):
            if function.__code__.co_name == node.name:
                yield from zip(node.args.defaults, function.__defaults__ or (), strict=False)
                named = function.__kwdefaults__ or {}
                pairs = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
                yield from ((to, named[key.arg]) for key, to in pairs if to and key.arg in named)
    elif isinstance(node, ast.ClassDef) and inspect.isclass(value):
        if len(bases := vars(value).get("__orig_bases__", value.__bases__)) == len(node.bases):
            yield from zip(node.bases, bases, strict=True)
        counts = Counter(map(_name_defined, node.body))
        for each in node.body:
            if (name := _name_defined(each)) in vars(value) and counts[name] == 1:
                yield from _evaluated(each, vars(value)[name])
    elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
        has_names = any(isinstance(each, ast.Name) for each in ast.walk(node.value))
        # Of a `field(…)`, a dataclass keeps only the default.
        is_field = isinstance(node, ast.AnnAssign) and isinstance(node.value, ast.Call)
        if has_names and not is_field:
            yield node.value, value


def _name_defined(node: ast.stmt) -> str:
    if isinstance(node, ast.Assign):
        return " ".join(map(ast.unparse, node.targets))
    return (
        ast.unparse(node.target) if isinstance(node, ast.AnnAssign) else getattr(node, "name", "")
    )


def _is_from_outside(member: object, index_class: type) -> bool:
    if not isinstance(member, FunctionType) or member.__module__ != index_class.__module__:
        return False
    return not member.__qualname__.startswith(index_class.__qualname__)


def _submodules_in(tree: ast.AST, known: Mapping[str, Any]) -> Iterator[str]:
    """`import a.b` binds only `a`, and `import a` may leave `a.b` out."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            top = known.get(first)
            if isinstance(top, ModuleType) and (dotted := f"{top.__name__}.{rest}") in sys.modules:
                yield f"__import__({dotted!r})"


def _is_literal(value: object) -> bool:
    with suppress(ValueError, SyntaxError):
        return type(ast.literal_eval(repr(value))) is type(value)
    return False


def _literal(name: str, value: object) -> str:
    if _is_literal(value):
        return repr(value)
    raise InputError(f"the class uses the variable {name}, a {type(value).__name__}. {_ADVICE}")


def _imported(name: str, value: Any) -> str:
    module, own_name = getattr(value, "__module__", None) or "", value.__name__
    if getattr(sys.modules.get(module), own_name, None) is not value:
        raise InputError(f"the class uses {name}, which cannot be imported by name. {_ADVICE}")
    return f"from {module} import {own_name} as {name}"


def _functions(value: Any) -> Iterator[FunctionType]:
    """Itself, or a class's own methods."""
    for member in vars(value).values() if inspect.isclass(value) else [value]:
        inner = getattr(member, "__func__", None) or getattr(member, "fget", None) or member
        if callable(inner) and isinstance(function := inspect.unwrap(inner), FunctionType):
            yield function


def _definition(name: str, value: Any) -> str:
    """A notebook keeps no source for a class. But a method knows its cell, and its line there."""
    for function in _functions(value):
        line, lines = (
            function.__code__.co_firstlineno,
            linecache.getlines(function.__code__.co_filename),
        )
        for node in ast.walk(ast.parse("".join(lines))):
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name:
                first = min(each.lineno for each in (node, *node.decorator_list))
                if first <= line <= (node.end_lineno or 0):
                    text = textwrap.dedent("".join(lines[first - 1 : node.end_lineno])).rstrip()
                    return ast.unparse(node) if text[0].isspace() else text
    with suppress(OSError, TypeError):
        if inspect.isclass(value):
            return textwrap.dedent(inspect.getsource(value)).rstrip()
    raise InputError(
        f"Python has no source for {name}: define it with `class` or `def`, in a file or a notebook"
    )


def _globals_in(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced())
    for inner in table.get_children():
        yield from _globals_in(inner)
