"""One multilingual run: which queries are scored, by which folder, and what that earns."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from nearproof.errors import InputError
from nearproof.kinds.multilingual import fitting, score
from nearproof.kinds.multilingual.audit import Audit, hash_folder
from nearproof.kinds.multilingual.data import DEMO, NAMED, locate
from nearproof.kinds.multilingual.data.layout import Folder
from nearproof.kinds.multilingual.data.official import is_official
from nearproof.kinds.multilingual.fitting import FIT_FILE, TRANSFORM_FILE, Answers
from nearproof.kinds.multilingual.metric import Ranking, ndcg_by_language, quality
from nearproof.kinds.multilingual.pools import Pool, Vectors, passage_folds
from nearproof.kinds.multilingual.record import MultilingualJob, MultilingualProbe
from nearproof.kinds.multilingual.rules import MultilingualTask
from nearproof.kinds.multilingual.verifier import Verification
from nearproof.runs.folder import SUBMITTED
from nearproof.runs.job import Request
from nearproof.runs.record import DataRecord
from nearproof.runs.results import Metadata, write_result
from nearproof.runs.snapshot import MAX_VENDORED_FILES, is_aside
from nearproof.sandbox.files import SCRATCH_PREFIX
from nearproof.sandbox.outcome import Failure

FITTED = "fitted"
"""The folder of a run that holds what its fit stage made: the folder to hand in."""
REQUIREMENTS_FILE = "requirements.txt"


def refuse_search_options(task: MultilingualTask, request: Request) -> None:
    unused = {"queries": request.queries, "truth": request.truth, "tier": request.tier}
    for option, value in {**unused, "probe": request.probes}.items():
        if value:
            raise InputError(f"--{option} does not apply to {task.name}")


def drive(task: MultilingualTask, job: MultilingualJob) -> None:
    request = job.request
    refuse_search_options(task, request)
    if request.audit and not request.audit.is_file():
        raise InputError(f"--audit {request.audit} is not a file")
    if (job.out / FITTED).exists() and not job.earlier:
        raise InputError(f"{job.out} already holds a run's {FITTED}: give another --out")
    job.set_limits()
    run = _Run(task, job, submission_folder(job.submission.path))
    try:
        run.run()
    except Failure as failure:
        job.record.reward = None if failure.machine_fault else 0.0
        raise
    finally:
        job.record.audit = run.audit.model_dump(mode="json")


def submission_folder(path: Path) -> Path:
    folder = path.parent if path.name in (TRANSFORM_FILE, FIT_FILE) else path
    if not any((folder / name).exists() for name in (TRANSFORM_FILE, FIT_FILE)):
        found = "is not a submission" if path.exists() else "does not exist"
        raise InputError(f"{path} {found}: expected a folder with {TRANSFORM_FILE} or {FIT_FILE}")
    return folder


def requirements(folder: Path) -> list[str]:
    path = folder / REQUIREMENTS_FILE
    try:
        return path.read_text(encoding="utf-8-sig").splitlines() if path.is_file() else []
    except UnicodeDecodeError:
        raise InputError(f"the submission's {REQUIREMENTS_FILE} has to be saved as UTF-8") from None


def _queries(pools: Sequence[Pool]) -> Vectors:
    return Vectors.join(pool.queries for pool in pools)


def describe_data(dataset: str, data: Folder, scored: Sequence[Pool]) -> DataRecord:
    named = dataset in NAMED and data.path != Path(dataset).resolve()
    return DataRecord(
        label=dataset if named else data.path.name,
        is_demo=named and dataset == DEMO,
        rows=sum(len(pool.documents) for pool in scored),
        dim=data.dim,
        queries=len(_queries(scored)),
        source={"dataset": dataset if named else str(data.path)},
        hashes=data.hashes(),
    )


class _Run:
    def __init__(self, task: MultilingualTask, job: MultilingualJob, source: Path) -> None:
        self.task, self.job, self.source = task, job, source
        self.audit = Audit()
        self.frozen = (source / TRANSFORM_FILE).exists()
        self.dataset = job.request.dataset or task.demo
        self.data = Folder(locate(self.dataset, job.progress), task.k)
        self.development, held_out = self.data.pools("development"), self.data.pools("heldout")
        self.basis: score.Basis = "heldout"
        self.scored, self.public = held_out, _queries(self.development)
        if not len(_queries(held_out)):
            self.basis = "possibly_fitted" if self.frozen else "cross_validated"
            self.scored, self.public = self.development, self.public[:0]
        if not len(_queries(self.scored)):
            raise InputError(f"{self.data.path} has no queries in development/ or in heldout/")
        if not self.frozen:
            passage_folds(self.development, task.folds)  # refuses too few, before any stage
        self.lost: Counter[score.Loss] = Counter()
        self.times_s: list[float] = []

    def run(self) -> None:
        job = self.job
        job.progress("Hashing the data", 0, None)
        self.about = job.record.data = describe_data(self.dataset, self.data, self.scored)
        if self.about.is_demo:
            job.note("This is generated demo data: its score says nothing about real vectors.")
        job.require_free(self._results)
        self._take_submission()
        candidates: list[Answers] = []
        if self.frozen:
            rankings = self._score(job.out / SUBMITTED, self.scored, self.public)
        else:
            with fitting.open_fitter(job, self.data, self.task.k) as fitter:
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

    def _take_submission(self) -> None:
        job, copy = self.job, self.job.out / SUBMITTED
        self.audit.require_regular_files(self.source, skip=is_aside)
        secrets = [self.data.path, self.data.path / "heldout"]
        self.name = self.source.resolve().name if job.request.submission else "nearproof"
        caps = job.limits.storage_bytes, MAX_VENDORED_FILES
        sha256 = job.submission.take(self.name, self.source, secrets, *caps)
        job.record.probes = []  # a resumed run keeps its fit, and verifies it again
        if job.request.audit:
            self.audit.hear_organiser(job.request.audit, sha256)
        job.prepare(requirements(copy))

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

    def _cross_validate(self, fitter: fitting.Fitter) -> list[Ranking]:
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

    @property
    def _results(self) -> str:
        return f"results/{self.task.name}/{self.about.rows}"

    def _write_probe(
        self, pools: Sequence[Pool], answers: Answers, latency_ms: float | None = None
    ) -> None:
        job, number = self.job, len(self.job.record.probes) + 1
        file = f"{self._results}/probe-{number:02}.h5"
        ids = self.data.numbered([ranking.rows for ranking in answers.rankings])
        names = self.name, self.about.label, str(self.about.rows), self.task.name
        times_s = job.record.buildtime or 0, answers.time_s
        metadata = Metadata(*names, json.dumps(answers.params), *times_s)
        distances = 1 - Ranking.join(answers.rankings).cosines
        write_result(job.out / file, ids, distances, metadata, job.request.flavour)
        probe = MultilingualProbe(
            number=number,
            file=file,
            params=answers.params,
            recall=score.recall(pools, answers.rankings),
            quality=quality(pools, answers.rankings),
            querytime=answers.time_s,
            latency_ms=latency_ms,
        )
        job.record.probes.append(probe)

    def _conclude(self, rankings: list[Ranking]) -> None:
        task, job, record = self.task, self.job, self.job.record
        achieved = record.quality = quality(self.scored, rankings)
        if self.basis == "heldout" and is_official(self.data.path, self.scored):
            scale = score.official_scale(task)
        else:
            scale = score.measured_scale(task, self.scored, job.progress)
        card = score.Scorecard(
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
