"""Checks a stored run's submission and data against its hashes, then runs it again."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from nearproof.errors import InputError, MachineError
from nearproof.progress import Progress
from nearproof.runs.folder import SUBMITTED, StoredRun
from nearproof.runs.job import Request, execute
from nearproof.runs.kind import find_kind, is_dataset_name
from nearproof.runs.record import DataRecord, SubmissionRecord
from nearproof.runs.snapshot import MAX_BYTES, MAX_VENDORED_FILES, snapshot
from nearproof.sandbox.runner import Runner
from nearproof.spec.document import as_yaml_reads_it
from nearproof.spec.limits import Overrides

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
    dataset, queries, truth = _sources(run, record.data, moved)
    limits = Overrides(options.cpus, options.memory_bytes, options.timeout_s, record.rehearsal)
    request = Request(
        task="",
        out=out,
        dataset=dataset,
        queries=queries,
        truth=truth,
        overrides=limits,
        flavour=options.flavour,
        probes=options.probes,
        seed=record.seed,
        recheck=options.recheck,
        strict=options.strict,
    )
    with TemporaryDirectory(prefix="nearproof-") as scratch:
        submission = _checked_copy(run, record.submission, Path(scratch, "copy"))
        _check_data(run, request, record.data, progress)
        rules = Path(scratch, "task.yaml")
        rules.write_text(run.task.model_dump_json(by_alias=True), encoding="utf-8")
        audit = audit or record.audit_for_rerun(Path(scratch))
        request = replace(request, task=str(rules), submission=submission, audit=audit)
        with as_yaml_reads_it():
            job = execute(request, runner, progress)
    if job.record.machine_fault:
        raise MachineError(job.record.reason)
    if job.record.status == "interrupted":
        raise KeyboardInterrupt
    return StoredRun(job.out, job.record, run.task)


def _sources(run: StoredRun, data: DataRecord, moved: Sources) -> Iterator[str | None]:
    """A relative path counts from the run's folder, so that a run can travel with its data."""
    for option in ("dataset", "queries", "truth"):
        source = None if moved.get("dataset") else data.source.get(option)
        if source and not is_dataset_name(run.task, source):
            source = str(run.folder / source)
        yield moved.get(option) or source


def _checked_copy(run: StoredRun, submission: SubmissionRecord, parent: Path) -> Path:
    stored = run.folder / SUBMITTED
    if stored.is_symlink() or not stored.is_dir():
        raise InputError(
            f"it has no {SUBMITTED}/ folder, which is where a run keeps its submission"
        )
    # A transform is named after its folder.
    copy = parent / (re.sub(r"^\.|[^\w .-]", "_", submission.name)[:50] or "_")
    max_bytes = max(MAX_BYTES, run.task.limits.storage_bytes or 0)
    if (found := snapshot(stored, copy, [], max_bytes, MAX_VENDORED_FILES)) != submission.sha256:
        raise InputError(
            f"{SUBMITTED}/ has changed since the run: its SHA-256 is {found[:12]}, and the record "
            f"has {submission.sha256[:12]}. Run it again to get a record of what it is now."
        )
    return copy / Path(run.record.options.submission_file or "").name


def _check_data(run: StoredRun, request: Request, data: DataRecord, progress: Progress) -> None:
    dataset = request.dataset or ""
    try:
        found = find_kind(run.task.kind).load_data(run.task, request, progress).record
    except InputError as error:
        raise InputError(f"{error} If its data has moved, give --dataset.") from None
    differing = sorted({part for part, _ in found.hashes.items() ^ data.hashes.items()})
    # Floating point makes the last bits of a generated demo depend on the CPU and on numpy.
    if differing and not (found.is_demo and dataset == data.label):
        raise InputError(
            f"{dataset} is not the data of this run: the hash of its {' and '.join(differing)} "
            "differs from the record's."
        )
