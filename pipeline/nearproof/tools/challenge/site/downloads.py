"""The files with which a visitor reproduces a run. In one folder, they find each other."""

import gzip
import io
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from nearproof.runs.folder import SUBMITTED, StoredRun
from nearproof.runs.kind import is_dataset_name
from nearproof.runs.record import RUN_FILE
from nearproof.tools.challenge.site.model import DataFile


def file_names(files: Sequence[DataFile]) -> dict[str, str]:
    """By option. A name tells a file's format, so it changes only if two files share it."""
    hashes: dict[str, str] = {}
    names = {}
    for file in files:
        name = Path(file.name).name
        is_free = hashes.setdefault(name, file.sha256) == file.sha256
        names[file.option] = name if is_free else f"{file.option}-{name}"
    return names


def data_beside(run: StoredRun, files: Sequence[DataFile]) -> dict[str, tuple[str, str]]:
    """For each option that names a file or a folder: its name, and its `:KEY` if it has one."""
    names, beside = file_names(files), {}
    for option, source in run.record.data.source.items() if run.record.data else ():
        if source and not is_dataset_name(run.task, source):
            path, colon, key = source.rpartition(":")
            if not colon or Path(source).exists():
                path, colon, key = source, "", ""
            beside[option] = names.get(option, Path(path).name), colon + key
    return beside


def public_record(run: StoredRun, beside: Mapping[str, tuple[str, str]]) -> bytes:
    """Its paths lead to the visitor's files, and no longer to the organiser's."""
    record = run.record.model_copy()
    if record.data:
        moved = {option: f"../{name}{key}" for option, (name, key) in beside.items()}
        record.data = record.data.model_copy(update={"source": record.data.source | moved})
    if record.submission:
        record.submission = record.submission.model_copy(update={"source": SUBMITTED})
    return record.model_dump_json(indent=2).encode() + b"\n"


def write_archive(path: Path, top: str, record: bytes, submitted: Path) -> None:
    """Unpacked, a team's HTML would be served as ours. A run always gives the same bytes."""

    def plain(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
        member.mtime = member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member

    with (
        gzip.GzipFile(path, "wb", compresslevel=6, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w") as archive,
    ):
        member = tarfile.TarInfo(f"{top}/{RUN_FILE}")
        member.size = len(record)
        archive.addfile(member, io.BytesIO(record))
        archive.add(submitted, f"{top}/{SUBMITTED}", filter=plain)
