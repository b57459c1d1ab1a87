"""A dataset whose rows come and go by a runbook. `--dataset` is DATA[:RUNBOOK.yaml[:KEY]]."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nearproof.data.cache import cache_name, remembered, stamp
from nearproof.data.catalog import Needs, find_name
from nearproof.data.dataset import EXACT_HINT, Dataset, Source, asking, require_rules
from nearproof.data.download import download
from nearproof.data.exact import MEMORY_BYTES, improve, rows_at_once
from nearproof.data.folders import listed
from nearproof.data.formats import Location
from nearproof.data.locate import EXACT, Found, find_origin, locate
from nearproof.data.metrics import TaskMetric
from nearproof.data.official import OFFICIAL, RUNBOOK_MD5, fetch_runbook, is_published, runbook_path
from nearproof.data.prepare import content_hash
from nearproof.data.runbook import Runbook, read_runbook
from nearproof.data.step_truth import StepSearch, step_file
from nearproof.data.truth import Truth, UnfitTruth, most_columns
from nearproof.data.vectors import Array
from nearproof.data.watch import Watch
from nearproof.errors import InputError
from nearproof.progress import Progress, silent

_SPELLING = re.compile(r"(?:(.+?):)?([^:]+\.ya?ml)(?::([^:/]+))?", re.IGNORECASE)


@dataclass(frozen=True)
class Stream(Dataset):
    """`truth` is that of the last search. A step's truth has k columns, and more only for ties."""

    runbook: Runbook
    truth_at: Callable[[int], Truth]
    """Reads that of a search step from the disk."""

    def neighbours_each(self, queries: Array, progress: Progress = silent) -> list[Truth]:
        """For each search, those of its own queries among the rows then alive, in one pass.

        `queries` has the shape (searches, any number, dimensions).
        """
        count, flat = queries.shape[1], queries.reshape(-1, queries.shape[2])
        shape, step = (len(flat), most_columns(self.k)), rows_at_once(self.base, MEMORY_BYTES)
        ids, distances = np.full(shape, -1), np.full(shape, np.inf)
        lives = [life for life in self.runbook.lives if life.searches]
        with Watch.start(self.base.path):
            for done, life in enumerate(lives, 1):
                part = slice(count * life.searches.start, count * life.searches.stop)
                for first in range(0, len(life.rows), step):
                    rows, own = life.rows[first : first + step], life.ids[first : first + step]
                    block = self.base.block(rows.start, rows.stop), np.arange(own.start, own.stop)
                    improve(ids[part], distances[part], flat[part], *block, self.metric)
                progress("Computing ground truth", done, len(lives))
        found = Truth(ids, distances)
        return [found[count * search : count * (search + 1)] for search in range(len(queries))]


def load_stream(
    dataset: str,
    queries: str | None = None,
    truth: str | None = None,
    *,
    metric: TaskMetric,
    k: int,
    progress: Progress = silent,
    admit: Callable[[Found], None] = lambda _: None,
) -> Stream:
    """As `load_dataset`, but `truth` is a folder with a `stepN.gt100` for each search."""
    require_rules(metric, k)
    vectors, runbook = split_dataset(dataset)[0], find_runbook(dataset, progress)
    if own := OFFICIAL.get(find_name(vectors) or ""):  # before it is fetched
        runbook.require_rows(own.rows, vectors)
    found = locate(vectors, queries, EXACT, progress)
    runbook.require_rows(found.base.rows, found.base.location)
    folder, remarks = None, []
    if truth and truth != EXACT:
        folder = Location.parse(truth).path
    elif not truth and not queries:
        folder = _own_truth(found, runbook, progress)
    missing = folder and [n for n in runbook.searches if not step_file(folder, n).is_file()]
    if folder and missing:
        lack = f"{folder} lacks {step_file(folder, missing[0]).name}"
        if truth:
            raise InputError(f"{lack}. Expected a folder with such a file for each search.")
        folder, remarks = None, [f"{lack}, so the ground truth of all steps was computed."]
    found = replace(found, truth=Location(folder) if folder else None)

    with asking(found, metric, k, progress, admit, False) as (question, hashes, notes):
        steps = [(s.operation, s.ids.start, s.ids.stop, s.rows.start) for s in runbook.steps]
        hashes["runbook"] = _hash(repr((runbook.max_pts, steps)))
        of, name = question.vectors, cache_name(hashes, question.vectors.metric, k)
        search = StepSearch(runbook, of.base, of.queries, k, of.metric)
        try:
            keeping = name, question.watch, progress
            truth_at = search.given(folder, *keeping) if folder else search.kept(*keeping)
        except UnfitTruth as unfit:
            raise InputError(f"{unfit} {EXACT_HINT}") from None
        step_files = [step_file(folder, n) for n in runbook.searches] if folder else []
        stamps = list(map(stamp, step_files)) or None
        lists = (truth_at(number).ids[:, :k] for number in runbook.searches)
        digest = remembered("hashes", cache_name(name, stamps), lambda: content_hash(lists))
        last, hashes["truth"] = truth_at(runbook.searches[-1]), digest

    data = question.answered(
        found, Source(vectors, queries, truth), k, last, hashes, notes + remarks
    )
    spelled = data.source.dataset
    if split_dataset(dataset)[1]:
        is_fetched = runbook.path == runbook_path(runbook.path.name)
        spelled += f":{runbook.path.name if is_fetched else runbook.path}:{runbook.key}"
    files = *(path for path in data.files if path != folder), runbook.path, *step_files
    source = replace(data.source, dataset=spelled)
    return Stream(
        **vars(replace(data, source=source, files=files)), runbook=runbook, truth_at=truth_at
    )


def split_dataset(text: str) -> tuple[str, str | None, str | None]:
    """DATA, RUNBOOK and KEY. A runbook's path alone stands for its folder too."""
    match = _SPELLING.fullmatch(text)
    if not match or Path(text).is_dir():
        return text, None, None
    before, runbook, key = text[: max(0, match.start(2) - 1)], match[2], match[3]
    return before or str(Path(runbook).parent), runbook, key


def find_runbook(dataset: str, progress: Progress = silent) -> Runbook:
    """The one that `--dataset` stands for. No official vectors are fetched or read."""
    vectors, given, key = split_dataset(dataset)
    name, folder = find_name(vectors), None
    if name not in OFFICIAL:
        origin = find_origin(vectors, Needs(queries=False, truth=False), progress)
        name, folder = origin.label, origin.base.path.parent
    if not given and folder and (own := [p for p in folder.glob("[!.]*.y*ml") if p.is_file()]):
        if len(own) > 1:
            raise InputError(
                f"{folder} has several runbooks: {listed(own)}. Choose with --dataset DATA:RUNBOOK."
            )
        given = str(own[0])
    if not (given := given or (OFFICIAL[name].runbook if name in OFFICIAL else None)):
        raise InputError(
            f"{vectors} has no runbook. Put one beside its vectors, or name one with --dataset "
            "DATA:RUNBOOK.yaml."
        )
    return read_runbook(_runbook_file(given, folder, progress), key, [str(name)])


def _runbook_file(given: str, folder: Path | None, progress: Progress) -> Path:
    """As it is written, or beside the vectors, or in the checkout around them, or published."""
    near = [folder, folder.resolve().parent.parent / "neurips23" / "runbooks"] if folder else []
    for path in (Path(given).expanduser(), *(place / given for place in near)):
        if path.is_file():
            return path.absolute()
    if given not in RUNBOOK_MD5:
        raise InputError(f"{given}: no such file, nor one of big-ann's {', '.join(RUNBOOK_MD5)}.")
    return fetch_runbook(given, progress)


def _own_truth(found: Found, runbook: Runbook, progress: Progress) -> Path | None:
    """Where the harness keeps it. Only a published runbook's address is followed."""
    folder = found.base.location.path.parent / str(found.base.rows) / runbook.path.name
    if found.name:
        if not (runbook.truth_url and runbook.key == found.name and is_published(runbook.path)):
            return None
        for number in runbook.searches:
            file = step_file(folder, number)
            download(f"{runbook.truth_url}/{file.name}", file, progress=progress)
    return folder if folder.is_dir() else None


def _hash(text: str) -> str:
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
