"""Enters in the ledger what the teams have handed in since the last look."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nearproof.errors import InputError, NearproofError
from nearproof.progress import Progress
from nearproof.runs.checkout import describe, pin
from nearproof.runs.git import TIMEOUT_S
from nearproof.spec.git import GitSource, is_git
from nearproof.tools.challenge.folder import RUNS, in_words, now, write
from nearproof.tools.challenge.ledger import Ledger, Receipt, TeamLedger
from nearproof.tools.challenge.teams import MAX_ENTRIES, Order, Team, load_team, team_folders

_Resolver = Callable[[str], dict[str, Any]]


def receive(ledger: Ledger, progress: Progress) -> Iterator[str | NearproofError]:
    """Yields what is new, and what the organiser has to see to. No team's fault stops another."""
    started, unread = now(), []
    for folder in team_folders(ledger.challenge):
        try:
            yield from _receive_team(ledger, load_team(ledger.challenge, folder), progress)
        except Exception as error:  # such as a name that no path can have
            unread += [folder.name] * (folder.name.isascii() and folder.name.isprintable())
            yield error if isinstance(error, NearproofError) else InputError(f"{folder}: {error}")
    ledger.note_look(started, unread)
    yield from open_questions(ledger)


def open_questions(ledger: Ledger) -> Iterator[InputError]:
    for team, account in ledger.accounts().items():
        for receipt in account.receipts:
            missed = ledger.challenge.deadlines_between(None, receipt.received)
            if receipt.unsure and missed:
                last = max(missed, key=lambda phase: phase.closes)
                yield InputError(
                    f"entry {receipt.number} of {team} to {receipt.task} may have come before the "
                    f"deadline of {last.name}, {in_words(last.closes)}, but was first seen after "
                    f"it. In {ledger.account_file(team)}, set `received` to the time when it "
                    "reached you, and remove `unsure`."
                )


def _receive_team(ledger: Ledger, team: Team, progress: Progress) -> Iterator[str]:
    name, until_s = team.folder.name, time.monotonic() + TIMEOUT_S
    commit_of = cache(partial(_commit, until_s, progress))  # so a branch is one for all tasks
    before, looked = ledger.account(name), ledger.looked(name)
    for task, listed in team.orders.items():  # what will count gets the team's time first
        its = [receipt for receipt in before.receipts if receipt.task == task]
        if listed and not any(r.entry.source == listed[-1].source and r.commit for r in its):
            commit_of(listed[-1].source)
    receipts = [_resolved(ledger, receipt, commit_of) for receipt in before.receipts]
    for task, listed in team.orders.items():
        known = [receipt.entry for receipt in receipts if receipt.task == task]
        new = _new([_with_glue_kept(ledger, team, order) for order in listed], known)
        if len(known) + len(new) > MAX_ENTRIES:
            raise InputError(f"{name} has had its {MAX_ENTRIES} entries to {task}")
        for number, order in enumerate(new, len(known) + 1):
            found = commit_of(order.source)
            # A branch shows only where it is now, however long ago its name was handed in.
            by = team.last_changed() if _is_fixed(order) else now()
            found = found | _arrival(ledger, looked, by)
            receipts.append(Receipt(task=task, number=number, entry=order, **found))
    if (account := TeamLedger(authors=team.authors, receipts=receipts)) != before:
        write(account, ledger.account_file(name))
    for receipt in receipts[len(before.receipts) :]:
        is_late = receipt.received > ledger.challenge.last_deadline(receipt.task)
        remark = " It is late." * (is_late and not receipt.unsure)
        yield f"Received entry {receipt.number} of {name} to {receipt.task}.{remark}"


def _new(listed: list[Order], known: list[Order]) -> list[Order]:
    """The last one listed is always the latest, even if the team has gone back to an old one."""
    unmatched, new = list(known), []
    for order in listed:
        if order in unmatched:
            unmatched.remove(order)
        else:
            new.append(order)
    return new + listed[-1:] * (listed[-1:] != (known + new)[-1:])


def _with_glue_kept(ledger: Ledger, team: Team, order: Order) -> Order:
    """The ledger has its own copy, so that a later edit changes no entry that is already in."""
    if not order.glue:
        return order
    given = team.folder / order.glue
    with TemporaryDirectory(dir=ledger.challenge.home / RUNS) as scratch:
        (copy := Path(scratch, "glue")).mkdir()
        facts = []
        for file in describe(GitSource.parse(order.source, [given.resolve()])).glue:
            (path := copy / file.name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(given / file.name if given.is_dir() else given, path)
            facts.append((file.name, os.access(path, os.X_OK), path.read_bytes()))
        digest = hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
        if not (kept := ledger.glue_folder(digest)).exists():
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(copy, kept)
    return order.model_copy(update={"glue": digest})


def _is_fixed(order: Order) -> bool:
    return not is_git(order.source) or GitSource.parse(order.source).is_pinned


def _commit(until_s: float, progress: Progress, word: str) -> dict[str, Any]:
    """No fetch starts after `until_s`, since all other teams wait meanwhile."""
    if not is_git(word):
        return {}
    source = GitSource.parse(word)
    if not source.commit and time.monotonic() > until_s:
        return {"problem": "The team's other branches and tags took all its time for fetching."}
    try:
        return {"commit": source.commit or pin(source, progress).commit, "problem": None}
    except NearproofError as error:
        return {"problem": str(error)[:500]}


def _resolved(ledger: Ledger, receipt: Receipt, commit_of: _Resolver) -> Receipt:
    """A branch that is found only now may have been made only now."""
    if not receipt.problem:
        return receipt
    found = commit_of(receipt.entry.source)
    if not found["problem"]:
        found = found | _arrival(ledger, None if receipt.unsure else receipt.received, now())
    return receipt.model_copy(update=found)


def _arrival(ledger: Ledger, after: datetime | None, by: datetime) -> dict[str, Any]:
    """It came between two times. If a deadline did too, nobody is disqualified on a guess."""
    return {"received": by, "unsure": bool(ledger.challenge.deadlines_between(after, by))}
