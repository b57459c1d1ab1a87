"""Released names whose successors have another shape. Nothing in the package uses these."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, get_args

from nearproof.align.frozen import Weights
from nearproof.kinds.multilingual import pages
from nearproof.kinds.multilingual.baselines import Params
from nearproof.kinds.multilingual.record import MultilingualProbe, MultilingualRecord
from nearproof.kinds.search.driver.indexing import Indexer
from nearproof.kinds.search.recheck.base_vectors import try_base_vectors
from nearproof.neighbours import charts
from nearproof.neighbours.driver.timing import Answer
from nearproof.neighbours.export.describe import kept_out_of_exports
from nearproof.neighbours.judge.probes import ResultFiles
from nearproof.neighbours.record import SearchProbe, SearchRecord
from nearproof.runs.job import Request
from nearproof.runs.snapshot import snapshot
from nearproof.sandbox.outcome import Failure
from nearproof.spec.submission import load_submission
from nearproof.spec.task import Flavour

FLAVOURS: tuple[Flavour, ...] = get_args(Flavour)
Baseline = tuple[Params, Weights]


class ProbeRecord(SearchProbe, MultilingualProbe):
    """A probe of either kind."""


class RunRecord(SearchRecord, MultilingualRecord):
    """A run of either kind."""

    probes: list[ProbeRecord] = []  # type: ignore[assignment]  # noqa: RUF012


@dataclass(frozen=True)
class Kind:
    model: str
    driver: str


KINDS = {
    "search": Kind("nearproof.spec.search:SearchTask", "nearproof.run.search:drive"),
    "multilingual": Kind(
        "nearproof.spec.multilingual:MultilingualTask", "nearproof.run.multilingual:drive"
    ),
}


class AccusingAnswer(Answer):
    def violation(self) -> Failure:
        reason = f"A search claimed {self.claimed_s:g} s where the host measured {self.host_s:g} s."
        return Failure("violation", reason)


@dataclass(frozen=True)
class Strangers:
    answer: Answer
    recall: float
    recall_held: bool
    remembered_s: float | None


def try_strangers(index: Any, params: Any, claim: Answer) -> Strangers:
    answer, tried = try_base_vectors(index, params, claim)
    remembered_s = max(tried.repeats_s) if tried.show_memory else None
    return Strangers(answer, tried.quickest.recall, tried.quickest.recall_held, remembered_s)


def describe(probe: ProbeRecord) -> str:
    return probe.label


def queries_per_s(probe: ProbeRecord) -> float | None:
    return probe.queries_per_s


def speed_chart(board: Any, *arguments: Any, **keywords: Any) -> Any:
    return charts.speed_chart(board.entries, *arguments, **keywords)


def region_chart(board: Any, *arguments: Any, **keywords: Any) -> Any:
    return charts.region_chart(board.entries, *arguments, **keywords)


def language_chart(board: Any, ndcg: Any) -> Any:
    return pages.language_chart(board.entries, ndcg)


def result_folder(
    scoring: Any, flavour: Flavour, data: str, size: str, task: str, started: datetime | None
) -> str:
    started = started or datetime.now(UTC)
    files = ResultFiles(Path(), scoring, flavour, "", task, data, size, started)
    return str(files.file(1).parent)


@contextmanager
def built_index(task: Any, job: Any) -> Iterator[Any]:
    with Indexer(task, job, *load_submission(job.submission_path)).built() as index:
        yield index


def copy_code(request: Request, source: Path, target: Path) -> None:
    snapshot(source, target, kept_out_of_exports(request))
