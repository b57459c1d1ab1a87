"""One multilingual run: which queries are scored, by which folder, and what that earns."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from nearproof.align import Pool, Vectors
from nearproof.align.pools import passage_folds
from nearproof.align.retrieval import Ranking, ndcg_by_language, quality
from nearproof.data.multilingual import DEMO, NAMED, locate
from nearproof.data.multilingual.layout import Folder
from nearproof.data.multilingual.official import is_official
from nearproof.errors import InputError
from nearproof.judge.multilingual import (
    Basis,
    Loss,
    Scorecard,
    measured_scale,
    official_scale,
    recall,
)
from nearproof.judge.results import Metadata, write_result
from nearproof.run.job import SUBMITTED, Job
from nearproof.run.multilingual.audit import Audit, hash_folder
from nearproof.run.multilingual.fitting import (
    FIT_FILE,
    TRANSFORM_FILE,
    Answers,
    Fitter,
    open_fitter,
)
from nearproof.run.multilingual.verifier import Verification
from nearproof.run.record import DataRecord, ProbeRecord
from nearproof.run.snapshot import is_aside
from nearproof.runner.files import SCRATCH_PREFIX
from nearproof.runner.outcome import Failure
from nearproof.spec.multilingual import MultilingualTask

FITTED = "fitted"
"""The folder of a run that holds what its fit stage made: the folder to hand in."""
REQUIREMENTS_FILE = "requirements.txt"
MAX_FILES = 200_000  # a submission may carry its dependencies


def drive(task: MultilingualTask, job: Job) -> None:
    request = job.request
    unused = {"queries": request.queries, "truth": request.truth, "tier": request.tier}
    for option, value in {**unused, "probe": request.probes}.items():
        if value:
            raise InputError(f"--{option} does not apply to {task.name}")
    if request.audit and not request.audit.is_file():
        raise InputError(f"--audit {request.audit} is not a file")
    if (job.out / FITTED).exists() and not job.is_resumed:
        raise InputError(f"{job.out} already holds a run's {FITTED}: give another --out")
    job.set_limits()
    run = _Run(task, job, _submission_folder(job.submission_path))
    try:
        run.run()
    except Failure as failure:
        job.record.reward = None if failure.machine_fault else 0.0
        raise
    finally:
        job.record.audit = run.audit.model_dump(mode="json")


def _submission_folder(path: Path) -> Path:
    folder = path.parent if path.name in (TRANSFORM_FILE, FIT_FILE) else path
    if not any((folder / name).exists() for name in (TRANSFORM_FILE, FIT_FILE)):
        found = "is not a submission" if path.exists() else "does not exist"
        raise InputError(f"{path} {found}: expected a folder with {TRANSFORM_FILE} or {FIT_FILE}")
    return folder


def _requirements(folder: Path) -> list[str]:
    path = folder / REQUIREMENTS_FILE
    try:
        return path.read_text(encoding="utf-8-sig").splitlines() if path.is_file() else []
    except UnicodeDecodeError:
        raise InputError(f"the submission's {REQUIREMENTS_FILE} has to be saved as UTF-8") from None


def _queries(pools: Sequence[Pool]) -> Vectors:
    return Vectors.join(pool.queries for pool in pools)


class _Run:
    def __init__(self, task: MultilingualTask, job: Job, source: Path) -> None:
        self.task, self.job, self.source = task, job, source
        self.audit = Audit()
        self.frozen = (source / TRANSFORM_FILE).exists()
        self.dataset = job.request.dataset or task.demo
        self.data = Folder(locate(self.dataset, job.progress), task.k)
        self.development, held_out = self.data.pools("development"), self.data.pools("heldout")
        self.basis: Basis = "heldout"
        self.scored, self.public = held_out, _queries(self.development)
        if not len(_queries(held_out)):
            self.basis = "possibly_fitted" if self.frozen else "cross_validated"
            self.scored, self.public = self.development, self.public[:0]
        if not len(_queries(self.scored)):
            raise InputError(f"{self.data.path} has no queries in development/ or in heldout/")
        if not self.frozen:
            passage_folds(self.development, task.folds)  # refuses too few, before any stage
        self.lost: Counter[Loss] = Counter()
        self.times_s: list[float] = []

    def run(self) -> None:
        job = self.job
        self._record_data()
        self._take_submission()
        candidates: list[Answers] = []
        if self.frozen:
            rankings = self._score(job.out / SUBMITTED, self.scored, self.public)
        else:
            with open_fitter(job, self.data, self.task.k) as fitter:
                candidates = fitter.fit_once(self.development, FITTED)
                if self.basis == "heldout":
                    rankings = self._score(job.out / FITTED, self.scored, self.public)
                else:
                    # The folder to hand in is audited, but it was fitted to these: no score.
                    self._verify(job.out / FITTED, self.scored, self.public)
                    rankings = self._cross_validate(fitter)
        verified = Answers({"queries": self.basis}, rankings, sum(self.times_s))
        latency_ms = 1000 * verified.time_s / max(len(self.times_s), 1)
        self._write_probe(self.scored, verified, latency_ms)
        for candidate in candidates:
            self._write_probe(self.development, candidate)
        if candidates:
            job.note("Probes after the first are the fit's candidates, on development queries.")
        self._conclude(rankings)

    def _record_data(self) -> None:
        named = self.dataset in NAMED and self.data.path != Path(self.dataset).resolve()
        self.job.progress("Hashing the data", 0, None)
        self.about = self.job.record.data = DataRecord(
            label=self.dataset if named else self.data.path.name,
            is_demo=named and self.dataset == DEMO,
            rows=sum(len(pool.documents) for pool in self.scored),
            dim=self.data.dim,
            queries=len(_queries(self.scored)),
            source={"dataset": self.dataset if named else str(self.data.path)},
            hashes=self.data.hashes(),
        )
        if self.about.is_demo:
            self.job.note("This is generated demo data: its score says nothing about real vectors.")

    def _take_submission(self) -> None:
        job, copy = self.job, self.job.out / SUBMITTED
        self.audit.require_regular_files(self.source, skip=is_aside)
        secrets = [self.data.path, self.data.path / "heldout"]
        self.name = self.source.resolve().name if job.request.submission else "nearproof"
        caps = job.limits.storage_bytes, MAX_FILES
        sha256 = job.take_submission(self.name, self.source, secrets, *caps)
        job.record.probes = []  # a resumed run keeps its fit, and verifies it again
        if job.request.audit:
            self.audit.hear_organiser(job.request.audit, sha256)
        job.prepare(_requirements(copy))

    def _verify(
        self, folder: Path, pools: Sequence[Pool], public: Vectors, suffix: str = ""
    ) -> Verification:
        self.audit.require_regular_files(folder)
        before = hash_folder(folder)
        verified = Verification(self.task, self.job, pools)
        verified.run(f"verify{suffix}", folder, public)
        self.audit.examine(self.task, self.job, f"audit{suffix}", folder, verified)
        changed = "The submission's folder changed while it ran."
        self.audit.check("folder", hash_folder(folder) == before, changed)
        return verified

    def _score(
        self, folder: Path, pools: Sequence[Pool], public: Vectors, suffix: str = ""
    ) -> list[Ranking]:
        verified = self._verify(folder, pools, public, suffix)
        self.lost += verified.lost
        self.times_s += verified.times_s
        return verified.rankings

    def _cross_validate(self, fitter: Fitter) -> list[Ranking]:
        """Answers each query with a folder that was fitted without its passage's queries."""
        pools = self.development
        rankings = [Ranking.unanswered(len(pool.queries), self.task.k) for pool in pools]
        for number, fold in enumerate(passage_folds(pools, self.task.folds), 1):
            held = list(map(Pool.only, pools, fold))
            rest = list(map(Pool.only, pools, map(np.invert, fold)))
            with TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=self.job.out) as folder:
                fitter.fit(f"fit-{number}", rest, Path(folder))
                answers = self._score(Path(folder), held, _queries(rest), f"-{number}")
            for ranking, queries, answer in zip(rankings, fold, answers, strict=True):
                ranking.fill(queries, answer)
        return rankings

    def _write_probe(
        self, pools: Sequence[Pool], answers: Answers, latency_ms: float | None = None
    ) -> None:
        job, number = self.job, len(self.job.record.probes) + 1
        file = f"results/{self.task.name}/{self.about.rows}/probe-{number:02}.h5"
        ids = self.data.numbered([ranking.rows for ranking in answers.rankings])
        metadata = Metadata(
            algo=self.name,
            data=self.about.label,
            size=str(self.about.rows),
            task=self.task.name,
            params=json.dumps(answers.params),
            buildtime_s=job.record.buildtime or 0,
            querytime_s=answers.time_s,
        )
        distances = 1 - Ranking.join(answers.rankings).cosines
        write_result(job.out / file, ids, distances, metadata, job.request.flavour)
        probe = ProbeRecord(
            number=number,
            file=file,
            params=answers.params,
            recall=recall(pools, answers.rankings),
            quality=quality(pools, answers.rankings),
            querytime=answers.time_s,
            latency_ms=latency_ms,
        )
        job.record.probes.append(probe)

    def _conclude(self, rankings: list[Ranking]) -> None:
        task, job, record = self.task, self.job, self.job.record
        achieved = record.quality = quality(self.scored, rankings)
        official = self.basis == "heldout" and is_official(self.data.path, self.scored)
        scale = (
            official_scale(task) if official else measured_scale(task, self.scored, job.progress)
        )
        card = Scorecard(
            basis=self.basis,
            scale=scale,
            ndcg={
                pool.name: ndcg_by_language(pool, ranking)
                for pool, ranking in zip(self.scored, rankings, strict=True)
                if len(pool.queries)
            },
            error_removed=scale.error_removed(achieved),
            reward_before_audit=scale.reward(achieved),
            lost_queries=self.lost,
            slowest_query_s=max(self.times_s, default=0),
        )
        record.details, record.winner = card.model_dump(mode="json"), 1
        job.note(*card.caveats())
        if self.audit.findings:
            raise Failure("violation", self.audit.findings[0])
        record.reward = card.reward_before_audit
        job.conclude(record.reward > 0, card.verdict(achieved, self.audit.provisional))
