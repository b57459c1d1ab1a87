"""What may be shown of a private run before the reveal.

An entry has seen the queries, and can put them into any text or number that it chooses. So nothing
is blanked out of its record. A new one is made from a list: its status, and the few figures by
which the host ranked it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nearproof.report.standings import leaderboards
from nearproof.runs.folder import StoredRun
from nearproof.runs.record import RunRecord

_WITHHELD = "The details are withheld until the phase is revealed."
_SELF_TIMED = "It timed itself, so it has no rank until the phase is revealed."


class _BlindRecord(RunRecord):
    host_figures: dict[str, float | None]
    host_interval: tuple[float, float] | None
    host_conditions: dict[str, str]
    host_doubts: list[str]
    no_rank: str | None

    def figures(self) -> Mapping[str, float | None]:
        return self.host_figures

    def interval(self, task: Any) -> tuple[float, float] | None:
        return self.host_interval

    def conditions(self) -> Mapping[str, str]:
        return self.host_conditions

    def doubts(self) -> list[str]:
        return self.host_doubts

    def why_unranked(self) -> str | None:
        return self.no_rank


def blinded(run: StoredRun) -> StoredRun:
    record, [board] = run.record, leaderboards([run])
    [standing], rule = board.entries, board.rule
    figures = dict.fromkeys(standing.figures)
    if record.is_judged and not record.self_timed:
        figures |= {name: standing.figures[name] for name in (rule.by, rule.then, rule.if_failed)}
    # The digest of the data has no salt.
    conditions = {k: v for k, v in board.conditions.items() if k not in ("data", "timing")}
    blind = _BlindRecord(
        task=run.task.name,
        status=record.status,
        reason=_WITHHELD,
        started=record.started,
        runner=record.runner,
        seed=record.seed,
        rehearsal=record.rehearsal,
        machine=record.machine,
        rules=record.rules,
        host_figures=figures,
        host_interval=None if record.self_timed else standing.interval,
        host_conditions=conditions,
        host_doubts=list(record.doubts()),
        no_rank=_SELF_TIMED if record.self_timed else None if standing.rank else _WITHHELD,
    )
    return StoredRun(Path("/nonexistent"), blind, run.task)
