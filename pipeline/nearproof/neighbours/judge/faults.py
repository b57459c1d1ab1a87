"""What can be wrong with a result file."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import BaseModel

FaultKind = Literal[
    "unreadable",
    "missing_array",
    "type",
    "transposed",
    "wrong_k",
    "wrong_query_count",
    "ids_from_0",
    "id_out_of_range",
    "duplicate_ids",
    "padding",
    "off_filter",
    "deleted",
    "lists_itself",
    "not_finite",
    "distance_order",
    "wrong_distances",
    "metadata",
    "too_many_probes",
]


class Fault(BaseModel, frozen=True):
    """An error keeps a file out of the ranking, and a warning does not."""

    severity: Literal["error", "warning"]
    kind: FaultKind
    finding: str
    fix: str

    @classmethod
    def error(cls, kind: FaultKind, finding: str, fix: str) -> Self:
        return cls(severity="error", kind=kind, finding=finding, fix=fix)

    @classmethod
    def warning(cls, kind: FaultKind, finding: str, fix: str) -> Self:
        return cls(severity="warning", kind=kind, finding=finding, fix=fix)


def unless_strict(faults: Iterable[Fault], strict: bool) -> list[Fault]:
    """For breaches of the written rules that do not stop the official evaluators' scoring."""
    return [f if strict else f.model_copy(update={"severity": "warning"}) for f in faults]
