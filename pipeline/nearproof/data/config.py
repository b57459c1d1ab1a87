"""The config.json of a SISAP 2026 dataset, which names its file and the keys in it."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from nearproof.data.formats import Location
from nearproof.errors import InputError
from nearproof.spec.document import read_json, validate

CONFIG = "config.json"


def _joined(key: object) -> object:
    if isinstance(key, list) and all(isinstance(part, str) for part in key):
        key = "/".join(key)
    return key.strip().strip("/") if isinstance(key, str) else key


def _plain(text: str) -> str:
    """JSON can spell what no file name, HDF5 attribute or run.json can hold."""
    if any(c == "\0" or "\ud800" <= c <= "\udfff" for c in text):
        raise ValueError(f"{text!r:.100} holds a NUL or half of a surrogate pair")
    return text


_Text = Annotated[str, AfterValidator(_plain)]
_Key = Annotated[_Text, BeforeValidator(_joined)]


class DatasetConfig(BaseModel, frozen=True):
    """Other keys are the organisers' business. A graph's has no `queries`."""

    task: str | None = None
    data: _Key = "train"
    queries: _Key | None = None
    truth: _Key | None = Field(None, alias="gt_I")
    k: int | None = Field(None, ge=1)
    sparse: bool | None = None
    dataset_name: _Text | None = None
    filename: _Text | None = None

    def base_in(self, folder: Path) -> Location:
        """Downloads get renamed, so the folder's only HDF5 file will do for the named one."""
        named = folder / self.filename if self.filename else None
        is_there = named and os.path.isfile(named)  # noqa: PTH113 (Path's raises on a long name)
        files = [named] if named and is_there else sorted(folder.glob("*.h5"))
        if len(files) != 1:
            wanted = f"names {self.filename}, which is not there" if named else "has no filename"
            found = ", ".join(file.name for file in files) or "no .h5 file"
            raise InputError(f"{folder / CONFIG} {wanted}. The folder holds {found}.")
        return Location(files[0], self.data)


def config_at(path: Path) -> Path | None:
    """The file that a value of --dataset stands for, if it is one or a folder with one."""
    file = path / CONFIG if path.is_dir() else path
    return file if file.suffix.lower() == ".json" and file.is_file() else None


def read_config(path: Path) -> DatasetConfig:
    document = read_json(path, CONFIG)
    if not isinstance(document, dict) or "data" not in document:
        raise InputError(f'{path} does not name the vectors\' key, as in {{"data": "train"}}.')
    return validate(DatasetConfig, document, path)
