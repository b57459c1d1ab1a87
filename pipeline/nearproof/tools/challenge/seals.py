"""Fixes a round's rules and data, by a hash that can be published before they are.

The hash is that of a short text. For a private round the text holds a random salt, or else anyone
could test guesses at the queries. It names its phase and task, so no two can be swapped.
"""

import hashlib
import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from nearproof.data.cache import atomic_write
from nearproof.errors import InputError
from nearproof.paths import cache_folder
from nearproof.progress import Progress
from nearproof.runs.kind import find_kind
from nearproof.runs.record import DataRecord, RunRecord
from nearproof.spec.task import Task
from nearproof.tools.challenge.file import Challenge, Round
from nearproof.tools.challenge.folder import (
    LEDGER,
    PRIVATE,
    RUNS,
    Moment,
    Versioned,
    hidden_from_git,
    now,
    read,
    write,
)


class _File(Versioned):
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    sealed: Moment


@dataclass(frozen=True)
class Seal:
    round: Round
    sha256: str
    sealed: datetime
    text: str
    runs: Path
    """Named for the hash, so that runs under other rules or data can never join them."""
    files: Sequence[Path]
    """Those of the organiser's that the data was read from."""

    def folder(self, team: str, number: int) -> Path:
        return self.runs / team / str(number)

    def fits(self, record: RunRecord, task: Task) -> bool:
        """A file may have changed between the check and the run."""
        facts = json.loads(self.text)
        has_data = not record.data or _data(record.data) == facts["data"]
        return bool(has_data and _rules(task) == facts["rules"])


def seal(challenge: Challenge, each: Round, progress: Progress) -> Seal:
    """Makes a round's seal the first time, and from then on holds the round to it."""
    home, place = challenge.home, Path("seals", each.phase.name)
    top = hidden_from_git(home / PRIVATE) if each.phase.private else home
    file = home / LEDGER / place / f"{each.name}.yaml"
    texts = (top if each.phase.private else home / LEDGER) / place
    try:
        data = find_kind(each.task.kind).load_data(each.task, each.request, progress)
    except InputError as error:
        raise InputError(f"{each}: {error}") from None
    facts = _facts(each, data.record)
    files = [path for path in data.files if not _is_fetched(path, home)]
    challenge.require_no_secret(each, files)  # some were found, and not named
    if not file.exists():
        _require_own_queries(challenge, each, facts["data"])
        salt = secrets.token_hex(32) if each.phase.private else None
        content = json.dumps(facts | {"salt": salt}, indent=2).encode() + b"\n"
        sha256 = hashlib.sha256(content).hexdigest()
        with atomic_write(texts / f"{sha256}.json") as text:
            text.write(content)
        write(_File(sha256=sha256, sealed=now()), file)
    stored = read(_File, file)
    path = texts / f"{stored.sha256}.json"
    afresh = f"Or remove {file}, to seal it anew and judge all its entries again."
    # Git may have changed the line ends of a public one.
    content = path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else b""
    if hashlib.sha256(content).hexdigest() != stored.sha256:
        raise InputError(f"{each} was sealed with {path}, which is gone or changed. {afresh}")
    if changed := _differences(json.loads(content), facts):
        raise InputError(f"{each} was sealed with other {changed}. Put them back. {afresh}")
    runs = top / RUNS / each.phase.name / each.name / stored.sha256[:12]
    return Seal(each, stored.sha256, stored.sealed, content.decode(), runs, files)


def _is_fetched(path: Path, home: Path) -> bool:
    """Anyone can get a named dataset. The cache may lie in the challenge's folder, or around it."""
    holders = filter(path.is_relative_to, (home, cache_folder()))
    return max(holders, key=lambda folder: len(folder.parts), default=home) != home


def _facts(each: Round, data: DataRecord) -> dict[str, Any]:
    request = each.request
    options = request.options.model_dump(
        mode="json", include={"cpus", "memory_bytes", "timeout_s", "flavour", "recheck"}
    )
    return {
        "format_version": 1,
        "phase": each.phase.name,
        "task": each.name,
        "rules": _rules(each.task),
        "options": options | {"rehearse": request.overrides.rehearse, "seed": request.seed},
        "data": _data(data),
    }


def _rules(task: Task) -> dict[str, Any]:
    return task.model_dump(mode="json", by_alias=True, exclude={"title", "demo"})


def _data(data: DataRecord) -> dict[str, str]:
    """The last bits of a demo vary between CPUs, but queries of one's own have to be fixed."""
    is_generated = data.is_demo and not (data.source.get("queries") or data.source.get("truth"))
    return {"demo": data.label} if is_generated else data.hashes


def _differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    found = []
    for part in ("rules", "options", "data"):
        was, now = old[part], new[part]
        keys = [key for key in was | now if was.get(key) != now.get(key)]
        found += [f"{part} ({', '.join(keys)})"] * bool(keys)
    found += ["names"] * any(old[key] != new[key] for key in ("phase", "task"))
    return " and ".join(found)


def _require_own_queries(challenge: Challenge, each: Round, data: dict[str, str]) -> None:
    """A copy of a file is no secret of its own."""
    known = [phase.name for phase in challenge.phases if phase.revealed and not each.phase.private]
    for top in (PRIVATE, LEDGER) if each.phase.private else (PRIVATE,):
        for path in (challenge.home / top).glob("seals/*/*.json"):
            other = json.loads(path.read_bytes())
            is_same = data.get("queries", data) == other["data"].get("queries", other["data"])
            if is_same and other["phase"] not in (each.phase.name, *known):
                raise InputError(
                    f"{each} has the same queries as {other['phase']}/{other['task']}, which "
                    f"{path} sealed: a private phase needs its own"
                )
