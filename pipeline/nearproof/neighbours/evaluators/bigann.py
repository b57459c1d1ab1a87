"""big-ann-benchmarks': ids from 0 and no distances. A tie counts, and a repeated id counts once."""

from functools import partial
from pathlib import Path

import h5py
import numpy as np

from nearproof.data import Dataset
from nearproof.data.formats import own_datasets
from nearproof.data.truth import has_repeats
from nearproof.data.vectors import Array
from nearproof.neighbours.evaluators.base import Evaluator, Found
from nearproof.neighbours.judge import harness
from nearproof.neighbours.judge.answers import PADDING, require_order, shaped_ids, stored_rows
from nearproof.neighbours.judge.faults import Fault, unless_strict
from nearproof.neighbours.judge.probes import ResultFiles
from nearproof.neighbours.judge.reading import array_fault, inspect_result, plain, seconds_in
from nearproof.neighbours.judge.recall import interval
from nearproof.neighbours.judge.reference import Reference
from nearproof.neighbours.judge.validation import CheckedFile
from nearproof.neighbours.record import SearchRecord
from nearproof.neighbours.scoring.rule import Probe
from nearproof.spec.submission import Params

_IDS, _TIME = "neighbors", "best_search_time"
_NEEDED = ("algo", "name", "dataset", "count", "run_count")
"""The attributes without which its evaluator crashes."""
_MOST_ROWS = np.iinfo(np.int32).max


class BigAnn(Evaluator):
    takes_commands = False

    @property
    def profile(self) -> str:
        return "bigann"

    def own_files(self, files: ResultFiles) -> tuple[Path, str]:
        return self._file(files, 1, {}).parent, "[0-9]*_*.hdf5"

    def _file(self, files: ResultFiles, number: int, params: Params) -> Path:
        folder = files.folder(self.task.scoring.results_folder)
        return harness.result_path(folder, self.task.k, files.algo, number, files.settings, params)

    def checked(self, ids: Array, data: Dataset) -> Array:
        return shaped_ids(ids, data)

    def hits(self, ids: Array, reference: Reference) -> Array:
        return harness.hits(ids, reference.counted, reference.k)

    def _measure(self, file: str, params: Params, ids: Array, s: float, of: Reference) -> Probe:
        hits = self.hits(ids, of)
        return Probe(
            file=file,
            params=params,
            recall=int(hits.sum()) / (len(hits) * of.k),
            recall_tie_aware=None,
            recall_interval=interval(hits / of.k),
            querytime=s,
            latency_ms=1000 * s / len(ids),
            missing=int((ids < 0).sum()),
        )

    def write(
        self,
        files: ResultFiles,
        data: Dataset,
        number: int,
        params: Params,
        found: Found,
        times_s: tuple[float, float],
    ) -> tuple[Path, Array]:
        require_order(*found, data)
        ids = self.checked(found[1], data)
        file = self._file(files, number, params)
        for stale in (files.out / file).parent.glob(f"{number}_*.hdf5"):
            stale.unlink()  # a resumed run's new build may have other probes
        _write(files.out / file, files, data, params, ids, times_s[0], [times_s[1]])
        return file, ids

    def complete(self, files: ResultFiles, data: Dataset, record: SearchRecord) -> None:
        """The winner's `search_times` are its laps, so both harnesses give it the same speed."""
        peak_bytes = record.stages[-1].peak_anonymous_bytes
        for probe in record.probes:
            path, times_s = files.out / str(probe.file), probe.lap_querytimes or [probe.seconds]
            ids, build_s = self.stored_ids(path), record.buildtime or 0
            _write(path, files, data, probe.params, ids, build_s, times_s, peak_bytes)

    def stored_ids(self, path: Path) -> Array:
        with h5py.File(path, locking=False) as result:
            return np.asarray(result[_IDS][()], np.int64)

    def check(self, path: Path, reference: Reference, strict: bool) -> CheckedFile:
        """The figures that its evaluator caches in the file are never read."""
        name = str(plain(str(path)))
        found = inspect_result(path, partial(_read, shape=(len(reference.ids), reference.k)))
        if isinstance(found, Fault):
            return CheckedFile(file=name, faults=(found,), probe=None)
        stored, seconds, setting, absent = found
        ids = stored_rows(stored, reference.rows or _MOST_ROWS)
        breaches = _id_faults(stored, ids)
        if absent:
            finding = f"The evaluator crashes for lack of the attributes {', '.join(absent)}."
            breaches.append(Fault.error("metadata", finding, "Write each as a root attribute."))
        probe = self.measure(name, {"name": setting}, ids, seconds, reference)
        if probe.off_filter:
            finding = f"{probe.off_filter:,} of its ids lack a tag of their query, and are misses."
            breaches.append(Fault.error("off_filter", finding, "Return only rows with all tags."))
        return CheckedFile(file=name, faults=tuple(unless_strict(breaches, strict)), probe=probe)


def _write(
    path: Path,
    files: ResultFiles,
    data: Dataset,
    params: Params,
    ids: Array,
    build_s: float,
    times_s: list[float],
    index_bytes: int = 0,
) -> None:
    facts = files.algo, params, data.label, data.metric, data.k, build_s, times_s
    about = harness.attributes(*facts, index_bytes, is_filtered=bool(data.beside_queries))
    harness.write_result(path, about | {_TIME: min(times_s)}, {_IDS: ids.shape}, [{_IDS: ids}])


def _read(file: h5py.File, shape: tuple[int, int]) -> tuple[Array, float, str, list[str]] | Fault:
    """Its ids, its time, its `name`, and the needed attributes that it lacks.

    More than k columns are refused, because its evaluator would credit them all.
    """
    ids = own_datasets(file).get(_IDS)
    if fault := array_fault(_IDS, ids, shape, shape[1]):
        return fault
    if not (seconds := seconds_in(claimed := file.attrs.get(_TIME))):
        value = "missing" if claimed is None else f"{plain(claimed)!r:.60}"
        finding = f"The rank rests on {_TIME}, which is {value}."
        return Fault.error("metadata", finding, "Write the seconds as a root attribute.")
    assert ids is not None
    name = f"{plain(file.attrs.get('name', ''))!s:.1000}"
    return ids[()], seconds, name, [key for key in _NEEDED if key not in file.attrs]


def _id_faults(stored: Array, ids: Array) -> list[Fault]:
    faults = []
    if len(outside := np.argwhere(ids < PADDING)):
        query, column = outside[0]
        finding = f"Query {query} has the id {stored[query, column]}, which is no row and a miss."
        faults.append(Fault.error("id_out_of_range", finding, "Write row numbers, from 0."))
    if len(repeats := np.flatnonzero(has_repeats(ids))):
        finding = f"{len(repeats):,} of the queries list an id twice, which counts once."
        faults.append(Fault.warning("duplicate_ids", finding, "List each once, and pad with -1."))
    if padded := int((ids == PADDING).sum()):
        finding = f"{padded:,} of the ids are padding (-1)."
        faults.append(Fault.warning("padding", finding, "Search further, until every query has k."))
    return faults


EVALUATOR = BigAnn
