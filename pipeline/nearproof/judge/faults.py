"""What can be wrong with a result file."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

Kind = Literal[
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
    "not_finite",
    "distance_order",
    "wrong_distances",
    "metadata",
    "too_many_probes",
]


class Fault(BaseModel):
    """An error keeps a file out of the ranking, and a warning does not."""

    model_config = ConfigDict(frozen=True)

    severity: Literal["error", "warning"]
    kind: Kind
    finding: str
    fix: str

    @classmethod
    def error(cls, kind: Kind, finding: str, fix: str) -> Self:
        return cls(severity="error", kind=kind, finding=finding, fix=fix)

    @classmethod
    def warning(cls, kind: Kind, finding: str, fix: str) -> Self:
        return cls(severity="warning", kind=kind, finding=finding, fix=fix)
