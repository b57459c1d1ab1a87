"""SISAP's: ids from 1 beside their distances, each id once, and no credit for a tie."""

import json
from pathlib import Path

import h5py

from nearproof.data import Dataset
from nearproof.data.vectors import Array
from nearproof.neighbours.evaluators.base import Evaluator, Found
from nearproof.neighbours.judge.answers import accept, checked_ids
from nearproof.neighbours.judge.probes import ResultFiles, measure
from nearproof.neighbours.judge.recall import columns_in
from nearproof.neighbours.judge.reference import Reference
from nearproof.neighbours.judge.validation import CheckedFile, check_file
from nearproof.neighbours.scoring.rule import Probe
from nearproof.runs.results import ids_from_0
from nearproof.spec.submission import Params


class Sisap(Evaluator):
    @property
    def profile(self) -> str | None:
        return "editions" if self.task.scoring.edition else None

    def own_files(self, files: ResultFiles) -> tuple[Path, str]:
        return files.file(1).parent, "probe-[0-9][0-9].h5"

    def checked(self, ids: Array, data: Dataset) -> Array:
        return checked_ids(ids, data)

    def hits(self, ids: Array, reference: Reference) -> Array:
        k = reference.k
        counts: Array = (columns_in(reference.ids[:, :k], ids[:, :k]) >= 0).sum(axis=1)
        return counts

    def _measure(self, file: str, params: Params, ids: Array, s: float, of: Reference) -> Probe:
        return measure(file, params, ids, s, of, self.task.scoring.edition)

    def write(
        self,
        files: ResultFiles,
        data: Dataset,
        number: int,
        params: Params,
        found: Found,
        times_s: tuple[float, float],
    ) -> tuple[Path, Array]:
        recomputes = self.task.scoring.recompute_distances
        distances, ids = accept(*found, data, recompute_distances=recomputes)
        files.write(number, json.dumps(params), distances, ids, *times_s)
        return files.file(number), ids

    def stored_ids(self, path: Path) -> Array:
        with h5py.File(path, locking=False) as result:
            return ids_from_0(result["knns"][()])

    def check(self, path: Path, reference: Reference, strict: bool) -> CheckedFile:
        return check_file(path, reference, self.task.scoring, strict)


EVALUATOR = Sisap
