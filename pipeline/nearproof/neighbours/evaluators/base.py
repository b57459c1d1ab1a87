"""What a run, `tune` and `validate` ask of a challenge's evaluator."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from nearproof.data import Dataset
from nearproof.data.vectors import Array
from nearproof.neighbours.judge.probes import ResultFiles
from nearproof.neighbours.judge.reference import Reference
from nearproof.neighbours.judge.validation import CheckedFile, Validation, conclude_on_files
from nearproof.neighbours.record import SearchRecord
from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.scoring.rule import Probe
from nearproof.spec.submission import Params

Found = tuple[Array | None, Array]
"""The distances and ids that `search` returned."""


class Evaluator(ABC):
    takes_commands: ClassVar[bool] = True
    """Whether an entry may be a program that writes the result files itself."""

    def __init__(self, task: NeighbourTask) -> None:
        self.task = task

    @property
    @abstractmethod
    def profile(self) -> str | None:
        """That of the task's services in Compose, unless they always run."""

    @abstractmethod
    def own_files(self, files: ResultFiles) -> tuple[Path, str]:
        """The folder of those that a run may write, and a glob for their names."""

    @abstractmethod
    def checked(self, ids: Array, data: Dataset) -> Array:
        """What `search` returned, as int64 with -1 for padding. Raises `InvalidOutput`."""

    @abstractmethod
    def hits(self, ids: Array, reference: Reference) -> Array:
        """For each query, how many of its first k ids count."""

    @abstractmethod
    def _measure(self, file: str, params: Params, ids: Array, s: float, of: Reference) -> Probe: ...

    def measure(
        self, file: str, params: Params, ids: Array, querytime_s: float, reference: Reference
    ) -> Probe:
        """`file` is empty for an answer that is not kept, and so needs no more than its recall."""
        probe = self._measure(file, params, ids, querytime_s, reference)
        if not (file and (data := reference.dataset)):
            return probe
        count = self.task.workload.count_off_filter(data, ids)
        return probe.model_copy(update={"off_filter": count})

    @abstractmethod
    def write(
        self,
        files: ResultFiles,
        data: Dataset,
        number: int,
        params: Params,
        found: Found,
        times_s: tuple[float, float],
    ) -> tuple[Path, Array]:
        """Returns the probe's file, relative to the run, and the checked ids that are in it.

        `times_s` are those of the build and of the search.
        """

    def complete(self, files: ResultFiles, data: Dataset, record: SearchRecord) -> None:
        """Adds to a run's files what is known only after its laps."""
        return None

    @abstractmethod
    def stored_ids(self, path: Path) -> Array:
        """Of a file that `write` wrote, from 0."""

    @abstractmethod
    def check(self, path: Path, reference: Reference, strict: bool) -> CheckedFile:
        """Judges anyone's file."""

    def validate(self, paths: Sequence[Path], reference: Reference, strict: bool) -> Validation:
        """Takes the files as the probes of one entry, in the order given.

        Only if `strict` is every breach of the written rules an error, and every error fatal.
        """
        files = [self.check(path, reference, strict) for path in paths]
        return conclude_on_files(files, self.task.scoring, reference.notes, strict)
