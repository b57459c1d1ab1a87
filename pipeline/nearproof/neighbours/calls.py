"""The calls that a class entry gets, in their order. A run and an export both make them here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from nearproof.data.vectors import Array, VectorFile
from nearproof.errors import InputError, InvalidOutput
from nearproof.neighbours.guest.packing import pack
from nearproof.neighbours.rules import NeighbourTask
from nearproof.sandbox.guest.channel import Message
from nearproof.sandbox.session import parse_fields
from nearproof.spec.limits import Limits
from nearproof.spec.submission import Params, Probes, Submission

PROGRAM = "nearproof.neighbours.guest.searcher"


class Opened(BaseModel):
    saves: bool
    warning: str | None


class BuiltProbes(BaseModel):
    probes: Probes


class _Built(BuiltProbes):
    saves: bool = True


def context_facts(task: NeighbourTask, limits: Limits, seed: int) -> dict[str, object]:
    """The part of a `Context` that is known before the entry's process starts."""
    rules = {"metric": task.searched_metric, "k": task.k, "recall_gate": task.scoring.recall_gate}
    allowed = {"memory_bytes": limits.memory_bytes, "storage_bytes": limits.storage_bytes}
    return {**rules, **allowed, "seed": seed, "max_probes": task.scoring.max_probes}


def chosen_probes(probes: list[Params], numbers: tuple[int, ...]) -> dict[int, Params]:
    chosen = {n: probe for n, probe in enumerate(probes, 1) if n in numbers or not numbers}
    if not chosen:
        raise InputError(f"--probe {min(numbers)}: the submission's last probe is {len(probes)}")
    return chosen


def with_rows(kind: str, matrices: Sequence[Array], **fields: object) -> Message:
    layout, stored = pack(matrices)
    return Message(kind, {**fields, "layout": layout}, {"stored": stored})


def as_mounted(files: Mapping[str, VectorFile], paths: Mapping[str, str]) -> dict[str, VectorFile]:
    """Those that a stage has, where it sees them."""
    return {key: replace(f, path=Path(paths[key])) for key, f in files.items() if key in paths}


def _layout(file: VectorFile | None) -> dict[str, object]:
    keys = "rows", "dim", "dtype", "stride_bytes", "nonzeros"
    return {key: getattr(file, key, None) for key in keys}


class Calls:
    """`ask` reaches a `Searcher`, in a stage or in this process. Paths are as it sees them."""

    def __init__(
        self, ask: Callable[[Message], Message], task: NeighbourTask, submission: Submission
    ) -> None:
        self._ask, self._task, self._submission = ask, task, submission
        self.saves = False
        """Whether the index can be saved. Its build may yet find that it cannot."""

    def open(
        self,
        code: Path,
        scratch: str,
        base: VectorFile | None,
        limits: Limits,
        seed: int,
        files: Mapping[str, VectorFile] | None = None,
    ) -> Opened:
        """`base` is None where the dataset may not be read."""
        task, submission = self._task, self._submission
        context = context_facts(task, limits, seed) | {
            "threads": limits.threads,
            "scratch_dir": scratch,
            "dataset_path": base and str(base.path),
            "dataset_offset_bytes": base.offset_bytes if base else 0,
        }
        fields = {
            "file": str(code / submission.file),
            "class_name": submission.class_name,
            "context": context,
            "methods": task.answering_methods,
            "vectors": _layout(base) | {"mapped": task.vectors == "mapped"},
        }
        if files:
            fields["files"] = {
                name: _layout(file) | {"path": str(file.path), "offset_bytes": file.offset_bytes}
                for name, file in files.items()
            }
        opened = parse_fields(Opened, self._ask(Message("open", fields)))
        self.saves = opened.saves
        return opened

    def build(self) -> BuiltProbes:
        """Returns the manifest's probes, or else the index's own, or else one of defaults."""
        listed = self._submission.probes
        asked = Message("build", {"settings": self._submission.settings, "ask_probes": not listed})
        built = parse_fields(_Built, self._ask(asked))
        self.saves &= built.saves
        if len(built.probes) > (most := self._task.scoring.max_probes):
            raise InvalidOutput(
                f"probes() returned {len(built.probes)} probes, and {self._task.name} allows "
                f"{most}: context.max_probes has that number."
            )
        return BuiltProbes(probes=listed or built.probes or [{}])

    def save(self, folder: Path | str) -> None:
        self._ask(Message("save", {"folder": str(folder)}))

    def load(self, folder: Path | str) -> None:
        self._ask(Message("load", {"folder": str(folder)}))

    def probes_after_load(self) -> BuiltProbes | None:
        """None if `probes` needs something that only `add` leaves."""
        reply = self._ask(Message("probes_after_load"))
        return parse_fields(BuiltProbes, reply) if reply.fields else None

    def warm_up(self, batch: Sequence[Array], params: Params) -> None:
        self._ask(with_rows("warm_up", batch, params=params))
