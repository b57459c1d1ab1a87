"""The files with which a visitor reproduces a run. In one folder, they find each other."""

import gzip
import io
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from nearproof.runs.folder import SUBMITTED, StoredRun
from nearproof.runs.record import RUN_FILE
from nearproof.tools.challenge.site.model import DataFile


def public_record(run: StoredRun, sources: Mapping[str, str]) -> bytes:
    """Its paths lead to the visitor's files, and no longer to the organiser's."""
    record = run.record.model_copy()
    if record.data:
        record.data = record.data.model_copy(update={"source": {**record.data.source, **sources}})
    if record.submission:
        record.submission = record.submission.model_copy(update={"source": SUBMITTED})
    return record.model_dump_json(indent=2).encode() + b"\n"


def write_archive(path: Path, top: str, record: bytes, submitted: Path) -> None:
    """Unpacked, a team's HTML would be served as ours."""
    with _packing(path) as archive:
        member = tarfile.TarInfo(f"{top}/{RUN_FILE}")
        member.size = len(record)
        archive.addfile(member, io.BytesIO(record))
        archive.add(submitted, f"{top}/{SUBMITTED}", filter=_plain)


def write_data(path: Path, files: Sequence[DataFile]) -> None:
    with _packing(path, dereference=True) as archive:
        for file in files:
            if file.path:
                archive.add(file.path, file.name, filter=_plain)


@contextmanager
def _packing(path: Path, dereference: bool = False) -> Iterator[tarfile.TarFile]:
    """The same files always give the same bytes."""
    with (
        gzip.GzipFile(path, "wb", compresslevel=6, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w", dereference=dereference) as archive,
    ):
        yield archive


def _plain(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
    member.mtime = member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member
