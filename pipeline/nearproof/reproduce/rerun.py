"""Checks a stored run's submission and data against its hashes, then runs it again."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from nearproof.data import load_dataset, multilingual
from nearproof.data.catalog import find_name
from nearproof.data.locate import EXACT
from nearproof.data.multilingual.layout import Folder
from nearproof.errors import InputError, MachineError
from nearproof.progress import Progress
from nearproof.run.job import SUBMITTED, Request, execute
from nearproof.run.multilingual.driver import MAX_FILES
from nearproof.run.record import DataRecord, SubmissionRecord
from nearproof.run.snapshot import MAX_BYTES, snapshot
from nearproof.run.stored import StoredRun
from nearproof.runner.base import Runner
from nearproof.spec.document import as_yaml_reads_it
from nearproof.spec.limits import Overrides
from nearproof.spec.multilingual import MultilingualTask
from nearproof.spec.search import SearchTask
from nearproof.spec.task import Task

Sources = Mapping[str, str | None]
"""Values of --dataset, --queries and --truth."""


def rerun(
    run: StoredRun,
    moved: Sources,
    out: Path | None,
    runner: Runner,
    progress: Progress,
    audit: Path | None = None,
) -> StoredRun:
    """`moved` says where the data is now, and `audit` is an organiser's verdict on a transform.

    Each replaces what the run has on record.
    """
    record, options = run.record, run.record.options
    if record.status == "interrupted" or not (record.data and record.submission):
        raise InputError(f"it has no verdict to reproduce. {record.reason}")
    sources = moved if moved.get("dataset") else dict(_recorded_sources(run, record.data, moved))
    request = Request(
        task="",
        out=out,
        dataset=sources.get("dataset"),
        queries=sources.get("queries"),
        truth=sources.get("truth"),
        overrides=Overrides(
            options.cpus, options.memory_bytes, options.timeout_s, record.rehearsal
        ),
        flavour=options.flavour,
        probes=options.probes,
        seed=record.seed,
        recheck=options.recheck,
    )
    with TemporaryDirectory(prefix="nearproof-") as scratch:
        submission = _checked_copy(run, record.submission, Path(scratch, "copy"))
        _check_data(run.task, request, record.data, progress)
        rules = Path(scratch, "task.yaml")
        rules.write_text(run.task.model_dump_json(by_alias=True), encoding="utf-8")
        if isinstance(run.task, MultilingualTask):
            request = replace(request, audit=audit or _recorded_refusal(run, Path(scratch)))
        request = replace(request, task=str(rules), submission=submission)
        with as_yaml_reads_it():
            job = execute(request, runner, progress)
    if job.record.machine_fault:
        raise MachineError(job.record.reason)
    if job.record.status == "interrupted":
        raise KeyboardInterrupt
    return StoredRun(job.out, job.record, run.task)


def _recorded_refusal(run: StoredRun, scratch: Path) -> Path | None:
    """An audit that gave no credit, as a file. One that accepted is only the record's claim."""
    heard = (run.record.audit or {}).get("organiser")
    if heard not in ("failed", "broken"):
        return None
    rejection = "verdict: reject\nreason: so the record of the original run says"
    path = scratch / "recorded-audit.yaml"
    path.write_text(rejection if heard == "failed" else "verdict: broken", encoding="utf-8")
    return path


def _recorded_sources(
    run: StoredRun, data: DataRecord, moved: Sources
) -> Iterator[tuple[str, str | None]]:
    """A relative path counts from the run's folder, so that a run can travel with its data."""
    for option in ("dataset", "queries", "truth"):
        source = data.source.get(option)
        if source and not (find_name(source) or source in (*multilingual.NAMED, EXACT)):
            source = str(run.folder / source)
        yield option, moved.get(option) or source


def _checked_copy(run: StoredRun, submission: SubmissionRecord, parent: Path) -> Path:
    stored = run.folder / SUBMITTED
    if stored.is_symlink() or not stored.is_dir():
        raise InputError(
            f"it has no {SUBMITTED}/ folder, which is where a run keeps its submission"
        )
    # A transform is named after its folder.
    copy = parent / (re.sub(r"^\.|[^\w .-]", "_", submission.name)[:50] or "_")
    max_bytes = max(MAX_BYTES, run.task.limits.storage_bytes or 0)
    if (found := snapshot(stored, copy, [], max_bytes, MAX_FILES)) != submission.sha256:
        raise InputError(
            f"{SUBMITTED}/ has changed since the run: its SHA-256 is {found[:12]}, and the record "
            f"has {submission.sha256[:12]}. Run it again to get a record of what it is now."
        )
    return copy / Path(run.record.options.submission_file or "").name


def _check_data(task: Task, request: Request, data: DataRecord, progress: Progress) -> None:
    dataset = request.dataset or ""
    try:
        if isinstance(task, SearchTask):
            loaded = load_dataset(
                dataset,
                request.queries,
                request.truth,
                metric=task.metric,
                k=task.k,
                progress=progress,
            )
            hashes, is_demo = loaded.hashes, loaded.is_demo
        else:
            assert isinstance(task, MultilingualTask)
            hashes = Folder(multilingual.locate(dataset, progress), task.k).hashes()
            is_demo = dataset == multilingual.DEMO
    except InputError as error:
        raise InputError(f"{error} If its data has moved, give --dataset.") from None
    differing = sorted({part for part, _ in hashes.items() ^ data.hashes.items()})
    # Floating point makes the last bits of a generated demo depend on the CPU and on numpy.
    if differing and not (is_demo and dataset == data.label):
        raise InputError(
            f"{dataset} is not the data of this run: the hash of its {' and '.join(differing)} "
            "differs from the record's."
        )
