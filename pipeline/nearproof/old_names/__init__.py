"""Keeps every released name importable after it has moved. `table.py` lists them."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

from nearproof.old_names.keywords import RENAMED, accept_old_keywords
from nearproof.old_names.table import MOVED

_PREFIX = "nearproof."
_LOST_A_NAME = {old.partition(":")[0] for old in MOVED if ":" in old}
_patched: dict[tuple[str, str], object] = {}


def _new_place(module: str, name: str) -> tuple[ModuleType, str] | None:
    old = module.removeprefix(_PREFIX)
    if moved := MOVED.get(f"{old}:{name}"):
        new, _, name = moved.partition(":")
        return import_module(_PREFIX + new), name
    return (import_module(_PREFIX + MOVED[old]), name) if old in MOVED else None


def _look_up(module: str, name: str) -> Any:
    if f"{module}.{name}".removeprefix(_PREFIX) in MOVED:
        return import_module(f"{module}.{name}")
    if name == "__all__":  # for `import *`
        own = vars(
            import_module(_PREFIX + MOVED.get(module.removeprefix(_PREFIX), module[len(_PREFIX) :]))
        )
        moved = (old.partition(":") for old in MOVED if ":" in old)
        lost = [each for old, _, each in moved if _PREFIX + old == module]
        return [*own.get("__all__", (each for each in own if each[0] != "_")), *lost]
    if not name.startswith("__") and (place := _new_place(module, name)):
        return getattr(*place)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _OldModule(ModuleType):
    """Reads and sets the attributes of the module that took its place."""

    def __getattr__(self, name: str) -> Any:
        return _look_up(self.__name__, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("__") or isinstance(value, _OldModule):
            super().__setattr__(name, value)
        elif place := _new_place(self.__name__, name):
            _patched.setdefault((self.__name__, name), getattr(*place, None))
            setattr(*place, value)

    def __delattr__(self, name: str) -> None:
        """Patching libraries undo a patch this way, as they found nothing in `vars(self)`."""
        setattr(self, name, _patched[self.__name__, name])
        del _patched[self.__name__, name]


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        old = name.removeprefix(_PREFIX) if name.startswith(_PREFIX) else None
        if old in MOVED:
            is_package = any(other.startswith(f"{old}.") for other in MOVED)
            return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]
        if old is None or (old not in _LOST_A_NAME and old not in RENAMED):
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)))
        loader: Any = spec.loader
        run = loader.exec_module

        def run_and_extend(module: ModuleType) -> None:
            run(module)
            accept_old_keywords(module, old)
            if old in _LOST_A_NAME:
                vars(module)["__getattr__"] = lambda attribute: _look_up(name, attribute)

        loader.exec_module = run_and_extend
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass

    def get_code(self, name: str) -> CodeType:
        """For `python -m`."""
        new = _PREFIX + MOVED[name.removeprefix(_PREFIX)]
        code = f"__import__('runpy').run_module({new!r}, run_name=__name__, alter_sys=True)"
        return compile(code, name, "exec")


def install() -> None:
    sys.meta_path.insert(0, _Finder())
