"""Finds the index class in a submission's file."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from nearproof.errors import InvalidOutput
from nearproof.sandbox.guest.importing import import_file

SOLVED_FILE = "solved_code.py"


def find_class(
    path: Path,
    name: str | None,
    scratch: Path,
    methods: Sequence[str] = ("search",),
    filling: str = "add",
) -> tuple[Any, str | None]:
    """The index class, and a warning if the choice may surprise its author."""

    def is_index(candidate: object) -> bool:
        answers = any(hasattr(candidate, method) for method in methods)
        return inspect.isclass(candidate) and hasattr(candidate, filling) and answers

    module, needed = import_file(path), f"{filling} and {' or '.join(methods)}"
    chosen = getattr(module, name or "Solution", None)
    if hasattr(chosen, "solve") and not is_index(chosen):
        module, name = _solve(chosen, scratch), None
    elif name:
        if not is_index(chosen):
            raise InvalidOutput(f"{path.name} has no class {name} with {needed}")
        return chosen, None

    # The official evaluator takes the first in this order, wherever it was defined.
    classes = {n: c for n, c in inspect.getmembers(module, is_index) if not n.startswith("_")}
    if not classes:
        raise InvalidOutput(f"{path.name} has no public class with {needed}")
    name, chosen = next(iter(classes.items()))
    taken = f"The official evaluator takes the alphabetically first class, so {name} was run"
    if chosen.__module__ != module.__name__:
        return chosen, f"{taken}, which is only imported. Import its module, not the class."
    if len(classes) > 1:
        return chosen, f"{taken}, not {' or '.join(list(classes)[1:])}."
    return chosen, None


def names_context(function: Any) -> bool:
    try:
        return "context" in inspect.signature(function).parameters
    except (TypeError, ValueError):  # a compiled class has no signature
        return False


def can_save(index_class: Any) -> bool:
    """A file written for another harness may have a `save` and a `load` that mean other things."""
    load = inspect.getattr_static(index_class, "load", None)
    if not hasattr(index_class, "save") or load is None or inspect.isfunction(load):
        return False
    context = {"context": None} if names_context(index_class.load) else {}
    try:
        inspect.signature(index_class.load).bind("folder", "xb", **context)
    except TypeError:
        return False
    except ValueError:  # compiled
        pass
    return True


def _solve(solution: Any, scratch: Path) -> ModuleType:
    answer = solution().solve()
    if not isinstance(answer, dict) or not isinstance(answer.get("code"), str):
        raise InvalidOutput('Solution.solve() has to return {"code": "<a Python file>"}')
    path = scratch / SOLVED_FILE
    path.write_text(answer["code"], encoding="utf-8")
    return import_file(path)
