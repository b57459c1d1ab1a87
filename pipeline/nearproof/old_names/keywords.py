"""Released arguments and fields that have another name now."""

import functools
import inspect
from collections.abc import Mapping
from operator import attrgetter
from types import ModuleType
from typing import Any

_COPIES, _SEARCHER = {"copies": "assignments"}, {"searcher": "runner"}
RENAMED = {
    "index.calibration": {"calibrate": _SEARCHER, "near_exact_neighbours": _SEARCHER},
    "index.codes": {"Codes": _COPIES},
    "index.layout": {"Layout": _COPIES, "choose_layout": {"source": "data"}},
    "index.plans": {
        "Plan": {
            "lists": "nprobe",
            "reach": "probe_radius",
            "most": "max_shortlist",
            "doubt": "rerank_margin",
        }
    },
    "index.routing": {"Routing.assign": _COPIES},
}


def accept_old_keywords(module: ModuleType, name: str) -> None:
    for path, new_names in RENAMED.get(name, {}).items():
        parent, _, attribute = path.rpartition(".")
        owner = getattr(module, parent) if parent else module
        if inspect.isclass(target := getattr(owner, attribute)):
            owner, attribute = target, "__init__"
            for old, new in new_names.items():
                setattr(owner, old, property(attrgetter(new)))
        setattr(owner, attribute, _translating(getattr(owner, attribute), new_names))


def _translating(function: Any, new_names: Mapping[str, str]) -> Any:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        renamed = {new: keywords.pop(old) for old, new in new_names.items() if old in keywords}
        return function(*arguments, **keywords | renamed)

    return call
