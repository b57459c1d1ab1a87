"""A search submission: one Python file, or a folder with a submission.yaml."""

from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, JsonValue, field_validator

from nearproof.errors import InputError
from nearproof.spec.document import Model, read_mapping, validate
from nearproof.spec.scoring import MAX_PROBES

MANIFEST = "submission.yaml"
Params = dict[str, JsonValue]


def _within_allowance(probes: list[Params]) -> list[Params]:
    if len(probes) > MAX_PROBES:
        raise ValueError(f"{len(probes)} probes, and at most {MAX_PROBES} are allowed")
    return probes


Probes = Annotated[list[Params], AfterValidator(_within_allowance)]


class Submission(Model):
    format_version: Literal[1] = 1
    name: str = Field(min_length=1, max_length=100, coerce_numbers_to_str=True)
    entry: str
    """`file.py:Class`, or `file.py` to choose the class as the official evaluator does."""
    settings: Params = Field(default_factory=dict)
    probes: Probes = Field(default_factory=list)
    requirements: list[str] = Field(default_factory=list)

    @property
    def file(self) -> str:
        return self.entry.rpartition(".py")[0] + ".py"

    @property
    def class_name(self) -> str | None:
        return self.entry.rpartition(".py")[2].lstrip(":") or None

    @field_validator("entry")
    @classmethod
    def _names_a_file_inside(cls, entry: str) -> str:
        stem, _, rest = entry.rpartition(".py")
        if not stem or (rest and not (rest[0] == ":" and rest[1:].isidentifier())):
            raise ValueError(f"{entry!r} should look like index.py:MyIndex")
        if stem.startswith("/") or ".." in PurePosixPath(stem).parts:
            raise ValueError(f"{entry!r} is outside the submission's folder")
        return entry


def load_submission(path: Path) -> tuple[Submission, Path]:
    """The submission, and the file or folder that holds all of it."""
    if path.suffix == ".py" and path.is_file():
        return Submission(name=path.stem[:100], entry=path.name), path
    manifest = path / MANIFEST if path.is_dir() else path
    if manifest.suffix not in (".yaml", ".yml") or not manifest.is_file():
        found = "is not a submission" if path.exists() else "does not exist"
        raise InputError(f"{path} {found}: expected a .py file, or a folder with a {MANIFEST}")
    # A key left with no value means the same as no key.
    document: dict[str, Any] = {k: v for k, v in read_mapping(manifest).items() if v is not None}
    submission = validate(Submission, document, manifest)
    if not (manifest.parent / submission.file).is_file():
        raise InputError(f"{manifest}: entry names {submission.file!r}, which does not exist")
    return submission, manifest.parent
