"""What each of SISAP's official evaluators asks of a result file's metadata, by its source."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from nearproof.neighbours.judge.faults import Fault
from nearproof.runs.results import METADATA_KEYS

_TIMED = ("algo", "params", "buildtime", "querytime")


@dataclass(frozen=True)
class Evaluator:
    name: str
    attributes: tuple[str, ...] = ()
    """It needs these at the root."""
    datasets: tuple[str, ...] = ()
    """It needs these too, as scalars."""
    looked_up: tuple[str, ...] = ()
    """It compares these attributes with a `str`, so other types make it skip the file."""
    allowed: tuple[str, ...] | None = None
    """It crashes on any other attribute."""
    falls_back_on: str | None = None
    """Where this is no attribute but a dataset, it reads datasets, and does without the rest."""

    def objection(self, attributes: Mapping[str, object], datasets: Collection[str]) -> str | None:
        """As the end of a sentence that starts with "It would"."""
        if self.falls_back_on not in attributes and self.falls_back_on in datasets:
            return None
        if absent := [key for key in self.attributes if key not in attributes]:
            return f"need the {_named('attribute', absent)}"
        if absent := [key for key in self.datasets if key not in datasets]:
            return f"need the {_named('dataset', absent)}"
        if odd := [key for key in self.looked_up if not isinstance(attributes[key], str)]:
            return f"need variable-length text in the {_named('attribute', odd)}"
        if self.allowed and (extra := [key for key in attributes if key not in self.allowed]):
            return f"crash on the extra {_named('attribute', extra)}"
        return None


EVALUATORS = (
    Evaluator(
        "2023",
        attributes=("data", "size", "algo", "params"),
        looked_up=("size",),
        allowed=METADATA_KEYS["2024"],
        falls_back_on="size",
    ),
    Evaluator("2024 example", datasets=("size", *_TIMED)),
    Evaluator("2024 final", attributes=_TIMED),
    Evaluator("2025 Julia", attributes=("algo", "size", "buildtime", "optimtime", "querytime")),
    Evaluator(
        "2025 Python",
        attributes=("dataset", "task"),
        looked_up=("dataset", "task"),
        allowed=METADATA_KEYS["2025"],
    ),
    Evaluator("2026", attributes=("dataset", "task"), looked_up=("dataset", "task")),
)


def tolerate(attributes: Mapping[str, object], datasets: Collection[str]) -> Fault | None:
    """A warning that says who would object, or None if no evaluator would read the file."""
    names: dict[str | None, list[str]] = defaultdict(list)
    for evaluator in EVALUATORS:
        names[evaluator.objection(attributes, datasets)].append(evaluator.name)
    if not (accepting := names.pop(None, None)):
        return None
    sentences = [f"Its metadata departs from the rules, but the {_who(accepting)} would read it."]
    sentences += (f"The {_who(some)} would {objection}." for objection, some in names.items())
    fix = "--strict lists what to change."
    return Fault.warning("metadata", " ".join(sentences), fix)


def _named(noun: str, keys: list[str]) -> str:
    return f"{noun}{'s' * (len(keys) > 1)} {', '.join(keys):.200}"


def _who(names: list[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last} evaluators" if first else f"{last} evaluator"
