"""How a run takes its submission: what is added to the copy, and what is left out of it."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from nearproof.data.vectors import Array
from nearproof.errors import InputError
from nearproof.paths import cache_folder
from nearproof.runs.amending import load_amended
from nearproof.runs.folder import SUBMITTED, clear_scratch
from nearproof.runs.library import library_hash
from nearproof.runs.record import RunRecord, SubmissionRecord
from nearproof.runs.request import Request
from nearproof.runs.snapshot import hidden_paths, snapshot
from nearproof.runs.withheld import Withheld
from nearproof.sandbox.files import SCRATCH_PREFIX, remove, work_folder
from nearproof.spec.submission import Program, Submission


class SubmissionCopy:
    """`admit` is called once the record has the copy's hash. If it raises, `out` is unchanged."""

    is_taken = False
    copy_to: Callable[[Path], str]

    def __init__(
        self, path: Path, request: Request, record: RunRecord, out: Path, admit: Callable[[], None]
    ) -> None:
        self.path, self._request = path, request
        self._record, self._out, self._admit = record, out, admit
        self._added: Mapping[str, str] = {}
        self._is_no_part: Callable[[Path], bool] = lambda _: False

    def load_entry(self, metric: str, most_probes: int) -> tuple[Submission | Program, Path]:
        """The submission with what the request adds to it, and the file or folder that holds it."""
        amended = load_amended(self.path, self._request, metric, most_probes, self._record.rules)
        self._added, self._is_no_part = amended.added, amended.is_ignored
        self._record.note(*amended.notes)
        return amended.entry, amended.source

    def take(
        self,
        name: str,
        source: Path,
        secrets: Collection[Path],
        *caps: int,
        is_ignored: Callable[[Path], bool] = lambda _: False,
        answers: Array | None = None,
        queries: Array | None = None,
    ) -> str:
        """Copy it into the run's folder and return its hash, once the record has the data.

        The copy lacks `secrets`, and any file with the `answers` or the `queries`: see `Withheld`.
        """
        record, out = self._record, self._out
        if self._request.is_amended and not self._added:
            raise InputError(f"{record.task} takes no --requirement, --algorithm or settings")
        withheld = Withheld(source, secrets, answers, queries)

        def is_unwanted(path: Path) -> bool:
            return is_ignored(path) or self._is_no_part(path)

        self.copy_to = lambda to: snapshot(
            source,
            to,
            [out, cache_folder()],
            *caps,
            added=self._added,
            is_ignored=lambda path: is_unwanted(path) or withheld(path),
        )
        with work_folder(out / f"{SCRATCH_PREFIX}submission") as draft:
            sha256 = self.copy_to(draft)
            origin = record.git.address if record.git else str(source.resolve())
            record.submission = SubmissionRecord(
                name=name, source=origin, sha256=sha256, nearproof_sha256=library_hash(draft)
            )
            self._admit()
            self.is_taken = True
            remove(out / SUBMITTED)
            draft.rename(out / SUBMITTED)
        clear_scratch(out)
        record.note(*withheld.notes("The submission ran without"))
        if hidden := sorted(p for p in hidden_paths(source) if not is_unwanted(Path(p))):
            listed = ", ".join(map(repr, hidden[:5])) + " and more" * (len(hidden) > 5)
            record.note(
                f"The submission ran without {listed}: names that start with a dot are not copied. "
                "Rename what it needs."
            )
        record.save(out)
        return sha256
