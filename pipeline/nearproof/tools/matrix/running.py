"""Runs a list of jobs, here or on a cluster. No entry can stop another."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nearproof.errors import InputError
from nearproof.progress import Progress
from nearproof.runs.checkout import checkout, pin
from nearproof.runs.job import Request, as_on_record
from nearproof.spec.git import GitSource
from nearproof.tools.matrix.job import Outcome, run_job


def run_all(
    jobs: Sequence[Request], runner: str, out: Path, progress: Progress, cluster: str | None = None
) -> Iterator[tuple[Request, Outcome]]:
    """Yields each job as it ends. Each has `resume` set, and its own folder below `out`."""
    jobs = _fetched(jobs, progress)
    if cluster:
        from nearproof.tools.matrix.cluster import run_on_cluster

        return run_on_cluster(cluster, jobs, runner, out.absolute(), progress)
    return ((job, run_job(job, runner, progress)) for job in jobs)


def _fetched(jobs: Sequence[Request], progress: Progress) -> list[Request]:
    """A branch is one commit for all jobs. Workers find it in the cache, and need no git."""
    jobs = [as_on_record(job) for job in jobs]
    sources = (job.submission for job in jobs if isinstance(job.submission, GitSource))
    commits = {(s.public_url, s.ref): s.commit for s in sources if s.commit}
    refusals: dict[tuple[str, str], str] = {}

    def fetched(job: Request) -> Request:
        if not isinstance(source := job.submission, GitSource) or job.refusal:
            return job
        key = source.public_url, source.ref
        source = replace(source, commit=source.commit or commits.get(key))
        wanted = source.url, source.commit or source.ref
        try:
            if wanted not in refusals:
                source = pin(source, progress)
                commits.setdefault(key, str(source.commit))
                with suppress(Exception):  # its job will say what is wrong with its path or glue
                    checkout(source, progress)
        except InputError as error:
            refusals[wanted] = str(error)
        source = replace(source, url=source.public_url)
        return replace(job, submission=source, refusal=refusals.get(wanted))

    return [fetched(job) for job in jobs]
