"""`publish`: chooses what the site may show. Whatever is not put into its model stays here."""

from dataclasses import replace
from pathlib import Path

from nearproof.data.stream import split_dataset
from nearproof.display.console import params_text
from nearproof.errors import InputError
from nearproof.paths import cache_folder
from nearproof.progress import Progress
from nearproof.runs.folder import StoredRun
from nearproof.spec.git import GitSource, is_git
from nearproof.tools.challenge.attempts import Attempts
from nearproof.tools.challenge.blind import blinded
from nearproof.tools.challenge.file import Challenge, Phase
from nearproof.tools.challenge.folder import PRIVATE, RULES_FILE, in_words
from nearproof.tools.challenge.judging import is_due
from nearproof.tools.challenge.ledger import Ledger, Part, Receipt
from nearproof.tools.challenge.seals import Seal, seal
from nearproof.tools.challenge.shared_data import SharedData
from nearproof.tools.challenge.site.model import ShownEntry, ShownPhase, ShownRound, Site

MAX_RULES_BYTES = 1 << 20


def site_of(challenge: Challenge, progress: Progress) -> Site:
    ledger, phases = Ledger(challenge), []
    with ledger.held(progress):
        for phase in challenge.phases:
            seals = [seal(challenge, r, progress) for r in challenge.rounds if r.phase is phase]
            if phase.revealed:
                _require_finished(ledger, phase, seals)
            phases.append(
                ShownPhase(
                    name=phase.name,
                    deadline=phase.deadline,
                    rounds=[_round(ledger, sealed) for sealed in seals],
                    is_private=phase.private,
                    is_revealed=phase.revealed,
                    note=_note(ledger, seals),
                )
            )
    return Site(challenge.title, _rules(challenge.home / RULES_FILE), phases)


def _rules(path: Path) -> str:
    if path.exists() and path.stat().st_size > MAX_RULES_BYTES:
        raise InputError(f"{path} is over {MAX_RULES_BYTES >> 20} MiB")
    try:
        return path.read_text("utf-8-sig") if path.exists() else ""
    except UnicodeDecodeError:
        raise InputError(f"{path} has to be saved as UTF-8") from None


def _require_finished(ledger: Ledger, phase: Phase, seals: list[Seal]) -> None:
    """A reveal cannot be taken back, and nothing is judged after it."""
    advice = "Set `revealed: false`, and run `nearproof challenge judge`"
    if not ledger.has_passed(phase.deadline):
        when = f"after its deadline, {in_words(phase.closes)}"
        raise InputError(f"{phase.name} is not over, so nothing was published. {advice} {when}.")
    for sealed in seals:
        for part in ledger.parts(sealed.round, ledger.accounts()):
            folders = (sealed.folder(part.team, receipt.number) for receipt in part.punctual)
            is_open = not all(Attempts(folder).is_settled for folder in folders)
            if is_open or any(receipt.unsure for receipt in part.late):
                raise InputError(
                    f"{part.team} has no verdict in {sealed.round}, or one that the machine may "
                    f"be to blame for, so nothing was published. {advice} first."
                )


def _note(ledger: Ledger, seals: list[Seal]) -> str:
    first = seals[0].round
    if not first.phase.private:
        is_open = ledger.has_passed(first.opens)
        return f"It opens at {in_words(first.opens)}." if first.opens and not is_open else ""
    if not is_due(ledger, first):
        return "After the deadline, each team's last entry is run on the sealed data."
    if any(sealed.sealed > first.phase.closes for sealed in seals):
        return "Its data was sealed only after the deadline."
    return ""


def _round(ledger: Ledger, sealed: Seal) -> ShownRound:
    each, entries = sealed.round, []
    for part in ledger.parts(each, ledger.accounts()):
        shown = [_entry(ledger, sealed, part, r) for r in (*part.punctual, *part.late)]
        counting = shown.pop(len(part.punctual) - 1)
        entries.append(replace(counting, history=shown))
    data, is_secret = SharedData(ledger.challenge.home, sealed), each.phase.is_secret
    dataset = Path(split_dataset(each.request.dataset or "")[0])
    is_hidden = is_secret and dataset.is_relative_to(ledger.challenge.home / PRIVATE)
    return ShownRound(
        name=each.name,
        task=each.task,
        entries=entries,
        files=() if is_secret else list(data.files()),
        sources={} if is_secret else data.sources(),
        dataset="private" if is_hidden else dataset.name,
        overrides=each.request.overrides,
        seal=sealed.sha256,
        sealed=sealed.sealed,
        seal_text=None if is_secret else sealed.text,
    )


def _entry(ledger: Ledger, sealed: Seal, part: Part, receipt: Receipt) -> ShownEntry:
    """All but the outcome comes from the ledger, which no run can touch."""
    order, phase = receipt.entry, sealed.round.phase
    source = GitSource.parse(order.source) if is_git(order.source) else None
    options = {
        "subdirectory": source and source.subdirectory,
        "algorithm": order.algorithm,
        "requirements": ", ".join(order.requirements),
        "settings": params_text(order.settings),
    }
    entry = ShownEntry(
        team=part.team,
        authors=part.authors,
        number=receipt.number,
        source=source.public_url if source else order.source,
        commit=receipt.commit,
        entered=receipt.received,
        glue=_glue(ledger.glue_folder(order.glue)) if order.glue else {},
        options={name: value for name, value in options.items() if value},
        with_code=(ledger.challenge.publish_code or not source) and not phase.is_secret,
    )
    if receipt in part.late:
        if receipt.unsure:
            reason = "The organiser has yet to say whether it came before the deadline."
            return replace(entry, verdict="waiting", reason=reason)
        reason = f"It came after the deadline, {in_words(phase.closes)}."
        return replace(entry, verdict="late", reason=reason)
    attempts = Attempts(sealed.folder(part.team, receipt.number))
    run = attempts.run if is_due(ledger, sealed.round) else None
    if attempts.is_unreadable:
        return replace(entry, verdict="no verdict", reason="Its run's record cannot be read.")
    if not run or (not run.record.is_final and run.record.status != "not_started"):
        if phase.revealed:
            return replace(entry, verdict="not judged", reason="It had no verdict at the reveal.")
        return replace(entry, verdict="waiting", reason="It has not been judged yet.")
    if run.record.is_final and not sealed.fits(run.record, run.task):
        raise InputError(
            f"{run.folder} has other rules or data than {sealed.round}. "
            "Remove it, and run `nearproof challenge judge`."
        )
    return replace(entry, run=blinded(run) if phase.is_secret else _without_paths(run, ledger))


def _without_paths(run: StoredRun, ledger: Ledger) -> StoredRun:
    def short(text: str) -> str:
        return text.replace(f"{ledger.challenge.home}/", "").replace(f"{cache_folder()}/", "")

    words = {"reason": short(run.record.reason), "notes": list(map(short, run.record.notes))}
    return replace(run, record=run.record.model_copy(update=words))


def _glue(folder: Path) -> dict[str, str]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(folder)): path.read_text("utf-8", "replace") for path in files}
