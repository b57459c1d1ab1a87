"""What lies where in a challenge's folder, and the form of the files that people type there."""

from contextlib import suppress
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, field_validator

from nearproof.data.cache import atomic_write
from nearproof.errors import InputError
from nearproof.spec.document import Model, as_yaml, read_mapping, validate
from nearproof.spec.task import Name

CHALLENGE_FILE = "challenge.yaml"
RULES_FILE = "rules.md"
TEAMS = "teams"
LEDGER = "ledger"
"""What `judge` has seen. It belongs in git, and teams do not write there."""
RUNS = "runs"
PRIVATE = "private"
"""All that a private phase keeps secret: its data, its salts and its runs."""

M = TypeVar("M", bound=BaseModel)


def _moment(value: object) -> datetime:
    try:
        moment = value if isinstance(value, date) else datetime.fromisoformat(str(value))
        if isinstance(moment, datetime) and moment.tzinfo:
            return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise ValueError(
        f"{value} needs a date, a time and a time zone, like 2030-06-30T23:59:59Z "
        "or 2030-06-30T23:59:59-12:00"
    )


Moment = Annotated[datetime, BeforeValidator(_moment)]
Line = Annotated[
    str, Field(min_length=1, max_length=2000, pattern=r"^[^\x00]*$", coerce_numbers_to_str=True)
]
Label = Annotated[Name, BeforeValidator(lambda name: str(name) if type(name) is int else name)]
"""A name that may be a year."""


class Versioned(Model):
    format_version: Literal[1] = 1

    @field_validator("format_version", mode="before")
    @classmethod
    def _is_known(cls, version: Any) -> Any:
        if type(version) is int and version > 1:
            raise ValueError("the file has a newer format: upgrade nearproof")
        return version


def now() -> datetime:
    return datetime.now(UTC)


def in_words(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def read(model: type[M], path: Path) -> M:
    return validate(model, read_mapping(path), path)


def write(value: Versioned, path: Path) -> None:
    keys = value.model_dump(mode="json", exclude_defaults=True)
    document = {"format_version": value.format_version, **keys}
    with atomic_write(path) as file:
        file.write(as_yaml(document).encode())
        file.flush()
        # Or one team's entries could make the ledger unreadable for all.
        with suppress(InputError):
            if read(type(value), Path(file.name)) == value:
                return
        raise InputError(f"{path} is left as it was: it would be too large or odd to read back")


def hidden_from_git(folder: Path) -> Path:
    """It ignores itself, whatever has become of the challenge's own .gitignore."""
    if not (path := folder / ".gitignore").exists():
        with atomic_write(path) as file:
            file.write(b"*\n")
    return folder
