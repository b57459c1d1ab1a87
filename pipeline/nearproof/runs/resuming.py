"""How a run takes over from the unfinished one in its folder."""

from pathlib import Path

from nearproof.errors import InputError
from nearproof.runs.folder import CHECKPOINT, CPUS, INDEX, build_facts
from nearproof.runs.record import RunRecord
from nearproof.runs.request import Request
from nearproof.sandbox.files import remove


class AlreadyJudged(Exception):
    """The run to resume has its verdict."""


def resume(earlier: RunRecord, record: RunRecord, out: Path, request: Request) -> None:
    """Gives `record` what `earlier` had measured, if the two prove to be one run."""
    changed = _difference(earlier, record)
    allowing = ("keep", "restart") if earlier.is_final else ("restart",)
    if changed and not (changed == CPUS and request.on_other_cpus in allowing):
        # A built-in task can change between releases, under the same command.
        old, new = earlier.rules, record.rules
        keys = [key for key in old | new if old.get(key) != new.get(key)]
        where = f" (its rules differ in {', '.join(keys)})" if keys else ""
        raise InputError(
            f"the run in {out} had another {changed}{where}, so it cannot resume: "
            "give another --out, or remove that folder"
        )
    if earlier.is_final:
        raise AlreadyJudged
    if changed:  # one run's timings must come from one kind of machine
        files = (out / probe.file for probe in earlier.probes if probe.file)
        inside = (file for file in files if file.resolve().is_relative_to(out.resolve()))
        remove(out / CHECKPOINT, out / INDEX, *filter(Path.is_file, inside))
        return record.note(f"This run was started again, on another {changed}.")
    record.carry_on(earlier)
    record.probes = [p for p in earlier.probes if p.file and (out / p.file).is_file()]
    if (out / CHECKPOINT).exists():
        record.stages = earlier.stages[:1]
    else:
        remove(out / INDEX)
    record.note(*earlier.notes, "This run was resumed.")


def _difference(earlier: RunRecord, now: RunRecord) -> str | None:
    """What keeps two records from being parts of one run. It is `CPUS` only if nothing else is."""

    def facts(record: RunRecord) -> dict[str, object]:
        options = record.options.model_dump(exclude={"recheck", "submission_file"})
        return {
            "task or tier": record.rules,
            "data": record.data and record.data.hashes,
            **build_facts(record),
            "--flavour, --strict or --probe": options,
            "--index-from": record.built_by and record.built_by.started,
        }

    before = facts(earlier)
    changed = (name for name, fact in facts(now).items() if fact != before[name])
    return min(changed, key=lambda name: name == CPUS, default=None)
