"""`judge`: takes in what is new, and runs it through the matrix."""

import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from nearproof.errors import InputError, MachineError, NearproofError
from nearproof.locks import exclusive
from nearproof.progress import Progress, silent
from nearproof.runs.request import DEFAULT, Request
from nearproof.spec.git import GitSource, is_git
from nearproof.tools.challenge.attempts import Attempts
from nearproof.tools.challenge.file import Challenge, Round
from nearproof.tools.challenge.folder import PRIVATE, RUNS, hidden_from_git
from nearproof.tools.challenge.ledger import Ledger, Receipt
from nearproof.tools.challenge.receiving import receive
from nearproof.tools.challenge.seals import Seal, seal
from nearproof.tools.matrix.job import Outcome, folder_of
from nearproof.tools.matrix.running import run_all

_COUNTING, _EARLIER = slice(-1, None), slice(-1)
News = Iterator[str | NearproofError]
"""Lines that are fit for a public log, and faults that are not the entries' own."""


def judge(challenge: Challenge, runner: str, cluster: str | None, progress: Progress) -> News:
    if runner == "local" and any(phase.is_secret for phase in challenge.phases):
        raise InputError(
            f"under --runner local any entry can read {PRIVATE}/, even in a public phase: "
            "use docker or apptainer"
        )
    ledger, seals = Ledger(challenge), []
    # Two locks, so that an entry is received at once while an earlier command runs for hours.
    with ledger.held(progress):
        yield from receive(ledger, progress)
        for each in challenge.rounds:
            try:
                seals.append(seal(challenge, each, progress))
            except NearproofError as error:
                yield error
    lock = hidden_from_git(challenge.home / RUNS) / ".judging"
    with exclusive(lock, "Waiting for another `challenge judge`", progress):
        # What counts goes first, so that no team's long history holds up the others.
        for which, sealed in product((_COUNTING, _EARLIER), seals):
            if jobs := list(_jobs(ledger, sealed, which)):
                yield from _run(sealed, jobs, runner, cluster, progress)


def is_due(ledger: Ledger, each: Round) -> bool:
    """A private round waits for its deadline, so that no result can shape a later entry."""
    return not each.phase.private or ledger.has_passed(each.phase.deadline)


def _jobs(ledger: Ledger, sealed: Seal, which: slice) -> Iterator[Request]:
    each = sealed.round
    # Once the queries are out, an image's build could fetch them.
    if each.phase.revealed or not is_due(ledger, each):
        return
    for part in ledger.parts(each, ledger.accounts()):
        for receipt in part.punctual[which]:
            if Attempts(folder := sealed.folder(part.team, receipt.number)).make_way():
                yield replace(_request(ledger, each, receipt), out=folder)


def _request(ledger: Ledger, each: Round, receipt: Receipt) -> Request:
    order = receipt.entry
    request = replace(
        each.request,
        algorithm=order.algorithm,
        requirements=tuple(order.requirements),
        settings=order.settings,
    )
    if not is_git(order.source):
        return replace(request, submission=None if order.source == DEFAULT else Path(order.source))
    glue = (ledger.glue_folder(order.glue),) if order.glue else ()
    source = replace(GitSource.parse(order.source, glue), commit=receipt.commit)
    # Only the ledger resolves a branch, because only the ledger notes when.
    return replace(request, submission=source, refusal=receipt.problem)


def _run(
    sealed: Seal, jobs: Sequence[Request], runner: str, cluster: str | None, progress: Progress
) -> News:
    is_secret = sealed.round.phase.is_secret
    progress(f"Judging {sealed.round}", 0, None)
    try:
        # An entry words its own progress.
        ended = run_all(jobs, runner, sealed.runs, silent if is_secret else progress, cluster)
        for count, (job, outcome) in enumerate(ended, 1):
            folder = folder_of(job)
            name = f"{sealed.round}, entry {folder.name} of {folder.parent.name}"
            line = f"[{count}/{len(jobs)}] {name}: {_summary(outcome, folder, is_secret)}"
            is_fault = outcome.exit_status == MachineError.exit_status
            yield MachineError(line) if is_fault else line if outcome.has_row else InputError(line)
    except Exception:
        if not is_secret:
            raise
        log = _keep(sealed.runs, traceback.format_exc())  # it may quote an entry
        yield MachineError(f"{sealed.round} could not be judged: see {log}")


def _summary(outcome: Outcome, folder: Path, is_secret: bool) -> str:
    if not is_secret:
        return outcome.summary
    if outcome.exit_status <= 1 and outcome.has_row:
        return "judged"
    return f"to be tried again, see {_keep(folder.parent, outcome.summary)}"


def _keep(folder: Path, text: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (log := folder / "fault.log").write_text(f"{text}\n", "utf-8", "backslashreplace")
    return log
