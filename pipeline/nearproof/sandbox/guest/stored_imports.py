"""The names that submissions of the first release import, so that their runs can be reproduced."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    "nearproof.ours": "nearproof.entries.ours",
    "nearproof.baselines": "nearproof.entries.baselines",
    "nearproof.align.retrieval": "nearproof.kinds.multilingual.metric",
    "nearproof.data.multilingual": "nearproof.kinds.multilingual.data",
    "nearproof.data.multilingual.layout": "nearproof.kinds.multilingual.data.layout",
}


class _Finder:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_MOVED[module.__name__])


def _fit(*values: object, **named: object) -> object:
    return import_module("nearproof.entries.multilingual").fit(*values, **named)


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    vars(import_module("nearproof.align"))["fit"] = _fit
