"""The names that programs may use: those in the manual, and all that a release ever had."""

import ast
import dataclasses
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from nearproof.old_names.keywords import RENAMED
from nearproof.paths import PACKAGE

ROOT = Path(__file__).parents[2]
RELEASED = (ROOT / "tests/stored/format-1/python-names.txt").read_text().splitlines()
SUPPORTED = re.findall(r"^\| `(nearproof[\w.]*)`", (ROOT / "docs/python.md").read_text(), re.M)


def test_every_supported_name_imports():
    assert len(SUPPORTED) > 15
    for name in SUPPORTED:
        assert pkgutil.resolve_name(name) is not None


def test_every_released_name_still_imports():
    missing = [
        f"{module}:{name}"
        for module, *names in map(str.split, RELEASED)
        for name in ("__name__", *names)
        if not hasattr(importlib.import_module(module), name)
    ]
    assert not missing


def test_every_released_function_and_method_takes_the_arguments_that_it_took():
    """In the list, `=` marks an argument with a default, and those after `*` go by keyword."""
    for line in (ROOT / "tests/stored/format-1/python-arguments.txt").read_text().splitlines():
        name, *words = line.split()
        module, _, path = name.removeprefix("nearproof.").partition(":")
        target = pkgutil.resolve_name(name)
        if not words:
            continue
        signature, new_names = inspect.signature(target), RENAMED.get(module, {}).get(path, {})
        words = ["self"] * ("self" in signature.parameters) + words
        old = {word.rstrip("="): word for word in words}
        named = {new_names.get(key, key): word for key, word in old.items() if word != "*"}
        signature.bind(**named)
        signature.bind(**{key: word for key, word in named.items() if word[-1] != "="})
        in_order = list(named)[: words.index("*") if "*" in words else None]
        bound = signature.bind_partial(*in_order).arguments
        assert all(bound.get(key, key) == key for key in in_order), name


def test_a_renamed_field_is_given_and_read_by_its_old_name():
    from nearproof.index.plans import Plan

    shared = {"groups": 1, "margin": 0.5, "refine": True, "exact": False}
    plan = Plan(**shared, lists=2, reach=3, most=4, doubt=5)
    assert (plan.lists, plan.nprobe, dataclasses.replace(plan, most=9).max_shortlist) == (2, 2, 9)


def test_an_old_name_is_the_new_object_and_patching_it_takes_effect(monkeypatch):
    import nearproof.run.job
    from nearproof.runner import session as old

    from nearproof.runs.job import Request
    from nearproof.sandbox import session

    assert nearproof.run.job.Request is Request
    monkeypatch.setattr(old, "START_TIMEOUT_S", 1)
    assert session.START_TIMEOUT_S == 1
    monkeypatch.undo()
    assert session.START_TIMEOUT_S == old.START_TIMEOUT_S == 120
    with pytest.raises(ImportError):
        from nearproof.run.job import Absent  # noqa: F401


def test_a_star_import_of_an_old_module_has_the_names_that_went_elsewhere():
    names = {}
    exec("from nearproof.spec.scoring import *; from nearproof.align import *", names)
    assert names["MAX_PROBES"] == 30
    assert {"choose_tier", "fit", "Pool"} <= names.keys()


@pytest.mark.parametrize("module", ["nearproof.compose", "nearproof.export.program"])
def test_an_old_module_still_runs_as_a_program(module):
    assert b"Usage:" in subprocess.check_output([sys.executable, "-m", module, "--help"])


def test_no_two_classes_share_a_name():
    files = (path for path in PACKAGE.rglob("*.py") if "old_names" not in path.parts)
    nodes = (node for path in files for node in ast.parse(path.read_text()).body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert not [name for name, count in names.items() if count > 1 and name[0] != "_"]
