"""Puts a new site in the place of an earlier one, and touches no other file in its folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from nearproof.data.cache import atomic_write, writing
from nearproof.errors import InputError
from nearproof.locks import try_folder
from nearproof.sandbox.files import SCRATCH_PREFIX, regular_files, work_folder

LISTING = ".nearproof-site.json"


class _Listing(BaseModel):
    format_version: Literal[1] = 1
    files: list[str] = []


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """Yields an empty folder. What is written there moves to `out` once the block has ended."""
    with writing(out / LISTING), try_folder(out, shared=False) as is_ours:
        if not is_ours:
            raise InputError(f"{out} is being written by another command")
        old = _listed(out)
        with work_folder(out / f"{SCRATCH_PREFIX}site") as draft:
            yield draft
            new = {str(path.relative_to(draft)) for path, _ in regular_files(draft)}
            for name in sorted(new - old):
                if os.path.lexists(out / name) and name != ".nojekyll":
                    raise InputError(
                        f"{out / name} is not of an earlier site, so nothing was written: "
                        "move it, or give another --out"
                    )
            _list(out, old | new)  # in case this is stopped halfway
            for name in new:
                (out / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).replace(out / name)
        for name in old - new:
            (out / name).unlink(missing_ok=True)
            with suppress(OSError):  # it has other files
                os.removedirs((out / name).parent)
        _list(out, new)


def _listed(out: Path) -> set[str]:
    try:
        names = _Listing.model_validate_json((out / LISTING).read_bytes()).files
    except FileNotFoundError:
        return set()
    except ValidationError:
        raise InputError(f"{out / LISTING} is damaged, or is a newer nearproof's") from None
    return {name for name in names if (out / name).resolve().is_relative_to(out.resolve())}


def _list(out: Path, names: set[str]) -> None:
    with atomic_write(out / LISTING) as file:
        file.write(_Listing(files=sorted(names)).model_dump_json(indent=1).encode() + b"\n")
