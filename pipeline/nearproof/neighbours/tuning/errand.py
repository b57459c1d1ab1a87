"""What `tune` does around a kind's own trials."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nearproof.data import Dataset
from nearproof.errors import InputError, InvalidOutput
from nearproof.neighbours.judge.scores import score_point
from nearproof.neighbours.record import SearchJob
from nearproof.neighbours.scoring import ScoreFirstProbe, Scoring
from nearproof.neighbours.tuning.explore import Tuning
from nearproof.neighbours.tuning.goal import Goal, Trial
from nearproof.neighbours.tuning.margin import CONFIDENCE
from nearproof.progress import Progress
from nearproof.runs.errand import run_errand
from nearproof.runs.job import Request
from nearproof.sandbox.outcome import Failure
from nearproof.sandbox.runner import Runner
from nearproof.spec.submission import MANIFEST, Submission, load_submission


@dataclass(frozen=True)
class Tuned:
    probes: list[Trial]
    passes: bool
    """Whether the first probe passes the task at its assured recall."""
    verdict: str
    queries_hash: str
    notes: list[str]


def run_tuning(
    trials: Callable[[Any, SearchJob, int], Tuned],
    request: Request,
    runner: Runner,
    progress: Progress,
    private_queries: int = 10_000,
    on_kept: Callable[[Path], None] = lambda _: None,
) -> Tuned:
    assert request.submission
    if not load_submission(request.submission)[0].parameters:
        raise InputError(
            f"{request.submission} declares nothing to tune. In a {MANIFEST}, name the "
            "keywords of its search, like `parameters: {ef: {min: 10, max: 1000}}`"
        )

    def work(task: Any, job: SearchJob) -> Tuned:
        return trials(task, job, private_queries)

    return run_errand(
        request, runner, progress, work, "tune", on_kept, lambda tuned: not tuned.passes
    )


def to_tune(job: SearchJob) -> tuple[Submission, Path]:
    """The submission with one probe, so that none is asked for: they are about to be replaced."""
    submission, source = load_submission(job.submission_path)
    return submission.model_copy(update={"probes": [{}]}), source


@contextmanager
def naming(probe: str) -> Iterator[None]:
    """Says with which setting the submission failed."""
    try:
        yield
    except InvalidOutput as error:
        raise Failure("invalid_output", f"With {probe}: {error}") from None
    except Failure as failure:
        raise Failure(failure.status, f"With {probe}: {failure}", failure.machine_fault) from None


def conclude_tuning(
    tuning: Tuning, scoring: Scoring, job: SearchJob, data: Dataset, private_queries: int
) -> Tuned:
    if data.is_demo:
        job.note("These probes suit the demo data. Give --dataset to tune for the real ones.")
    passes, verdict = _verdict(tuning, scoring, private_queries, len(data.queries) // 2)
    tuned_on = data.hashes.get("queries", data.hashes["base"])
    return Tuned(tuning.probes, passes, verdict, tuned_on, job.record.notes)


def _verdict(
    tuning: Tuning, scoring: Scoring, private_queries: int, confirming_queries: int
) -> tuple[bool, str]:
    first, gate = tuning.probes[0], scoring.recall_gate
    passes = tuning.is_confirmed
    verdict = (
        f"Probe 1 found recall {first.recall:.4f} on {confirming_queries:,} queries not used "
        f"for tuning. On {private_queries:,} private ones, "
        f"{gate:g} {'holds' if passes else 'cannot be assured'} at {CONFIDENCE:.0%} confidence."
    )
    if isinstance(scoring, ScoreFirstProbe):
        scored = score_point(scoring, first.assured_recall, first.latency_ms)
        passes = scored.passed and (passes or not Goal.of(scoring).rewards_speed)
        verdict += f" The assured recall scores {scored.score:.2f} on {scoring.tier}."
    if not passes:
        verdict += " Widen the parameters, change the settings, or give more queries."
    return passes, verdict
