"""Checks a stored run's submission and data against its hashes, then runs it again."""

import re
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from nearproof.errors import InputError, MachineError
from nearproof.progress import Progress
from nearproof.runs.folder import SUBMITTED, StoredRun
from nearproof.runs.job import Request, execute
from nearproof.runs.kind import find_kind
from nearproof.runs.record import SubmissionRecord
from nearproof.runs.snapshot import MAX_BYTES, MAX_VENDORED_FILES, snapshot
from nearproof.runs.stored_data import Sources, loading_again, require_same_data, sources_of
from nearproof.sandbox.runner import Runner
from nearproof.spec.document import as_yaml_reads_it
from nearproof.spec.limits import Overrides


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
    dataset, queries, truth = sources_of(run, record.data, moved)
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
        with loading_again():
            found = find_kind(run.task.kind).load_data(run.task, request, progress).record
        require_same_data(dataset, found, record.data)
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
