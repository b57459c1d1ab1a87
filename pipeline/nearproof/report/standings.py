"""Sorts runs into leaderboards. Only runs that had the same conditions share one."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from nearproof.display.plot import Chart
from nearproof.neighbours.explanation import explained_charts
from nearproof.report.terminal import LIMITS
from nearproof.runs.folder import StoredRun
from nearproof.runs.kind import find_kind
from nearproof.runs.ranking import Rule, Standing
from nearproof.runs.record import RunRecord
from nearproof.spec.task import Task
from nearproof.spec.units import format_duration, format_size

_Facts = tuple[tuple[str, str], ...]
_Namer = Callable[[StoredRun], str]


@dataclass(frozen=True)
class Board:
    task: Task
    rule: Rule
    conditions: dict[str, str]
    entries: list[Standing]
    distinction: str = ""
    """What tells it from other boards of the same task and data."""

    def charts(self, entries: Sequence[Standing]) -> Iterable[Chart]:
        return [*find_kind(self.task.kind).charts(self.task, entries), *explained_charts(entries)]

    @cached_property
    def title(self) -> str:
        data = next((e.run.record.data for e in self.entries if e.run.record.data), None)
        return self.task.name + (f" on {data.label}" if data else "") + self.distinction

    @cached_property
    def winners(self) -> list[Standing]:
        """Self-timed ones only where the host timed none that passed."""
        firsts = [entry for entry in self.entries if entry.rank == 1]
        return [entry for entry in firsts if entry.is_self_timed == firsts[0].is_self_timed]

    @cached_property
    def has_self_timed(self) -> bool:
        return any(entry.rank and entry.is_self_timed for entry in self.entries)

    @cached_property
    def has_intervals(self) -> bool:
        return any(entry.interval for entry in self.entries)

    def share_of_best(self, figure: float | None) -> float:
        """Of the length of the bars, which the highest interval fills."""
        return min(1, max(0, figure or 0) / self._best)

    @cached_property
    def _best(self) -> float:
        ends = (e.interval[1] if e.interval else e.figures[self.rule.by] or 0 for e in self.winners)
        return max(ends, default=0) or 1

    def share_of_first(self, entry: Standing) -> float | None:
        """Of the figure that ranks. A claimed time is not held against a measured one."""
        if not entry.rank or entry.is_self_timed != self.winners[0].is_self_timed:
            return None
        own, first = (each.figures[self.rule.by] for each in (entry, self.winners[0]))
        return own / first if own is not None and first else None


def _submission_name(run: StoredRun) -> str:
    return run.record.submission.name if run.record.submission else run.folder.resolve().name


def leaderboards(runs: Sequence[StoredRun], name: _Namer = _submission_name) -> list[Board]:
    groups = _grouped(runs).items()
    boards = list(_distinguished([_rank(dict(key), group, name) for key, group in groups]))
    return sorted(boards, key=lambda board: (not board.winners, -len(board.entries), board.title))


def _grouped(runs: Sequence[StoredRun]) -> dict[_Facts, list[StoredRun]]:
    """A run that failed early has fewer conditions on record, and joins a board that fits those."""
    known = sorted(((conditions_of(run), run) for run in runs), key=lambda pair: -len(pair[0]))
    outlines = {tuple(conditions) for conditions, _ in known}
    groups: dict[_Facts, list[StoredRun]] = defaultdict(list)
    first_to_fit: dict[_Facts, _Facts] = {}
    for conditions, run in known:
        own = tuple(conditions.items())
        key = own if run.record.is_judged else first_to_fit.get(own, own)
        groups[key].append(run)
        for names in outlines:
            if conditions.keys() >= set(names):
                first_to_fit.setdefault(tuple((name, conditions[name]) for name in names), key)
    return groups


def _distinguished(boards: Sequence[Board]) -> Iterator[Board]:
    """Adds facts to each title, the most telling first, until no other board has it."""

    @cache
    def tally(names: tuple[str, ...]) -> Counter[tuple[str | None, ...]]:
        return Counter(facts(board, names) for board in boards)

    def facts(board: Board, names: tuple[str, ...]) -> tuple[str | None, ...]:
        return board.title, *(_fact(board, name) for name in names)

    for board in boards:
        order = ["tier", "limits", "runner", "machine", "data", *board.conditions]
        names = tuple(dict.fromkeys(name for name in order if name != "timing"))
        alike = [tally(names[:n])[facts(board, names[:n])] for n in range(len(names) + 1)]
        telling = (name for n, name in enumerate(names) if alike[n + 1] < alike[n])
        words = "; ".join(f"{name} {_fact(board, name) or 'unknown'}" for name in telling)
        yield replace(board, distinction=f" ({words})") if words else board


def _fact(board: Board, name: str) -> str | None:
    return board.task.chosen_tier if name == "tier" else board.conditions.get(name)


def _rank(conditions: dict[str, str], runs: list[StoredRun], name_of: _Namer) -> Board:
    rule = find_kind(runs[0].task.kind).ranking(runs[0].task)
    names = Counter(map(name_of, runs))

    def merit(run: StoredRun) -> tuple[bool, float, float]:
        figures = Standing(run, "", None).figures
        passed = _is_ranked(run)
        if not passed:
            return passed, run.record.is_judged, figures[rule.if_failed] or 0
        return passed, figures[rule.by] or 0, figures[rule.then] or 0

    def label(run: StoredRun) -> str:
        name = name_of(run)
        return name if names[name] == 1 else f"{name} ({run.folder.resolve().name})"

    runs = sorted(runs, key=merit, reverse=True)
    entries: list[Standing] = []
    for self_timed in (False, True):
        ranked = [r for r in runs if _is_ranked(r) and r.record.self_timed == self_timed]
        intervals = [Standing(run, "", 1).interval or (merit(run)[1],) * 2 for run in ranked]
        places = sorted(zip(share_ranks(intervals), ranked, strict=True), key=lambda at: at[0])
        entries += [Standing(run, label(run), rank) for rank, run in places]
    entries += [Standing(run, label(run), None) for run in runs if not _is_ranked(run)]
    timing = ", or ".join(sorted({entry.timing for entry in entries}))
    return Board(runs[0].task, rule, conditions | {"timing": timing}, entries)


def share_ranks(intervals: Sequence[tuple[float, ...]]) -> list[int]:
    """For (low, high) intervals, best first. The best that has no rank yet takes the next one, and
    shares it with all that overlap it. A mere chain of overlaps would tie the best with the worst.
    """
    ranks: dict[int, int] = {}
    by_high = sorted(range(len(intervals)), key=lambda n: intervals[n][1])
    for leader, (low, _) in enumerate(intervals):
        if leader not in ranks:
            rank = ranks[leader] = len(ranks) + 1
            while by_high and intervals[by_high[-1]][1] >= low:
                ranks.setdefault(by_high.pop(), rank)
    return [ranks[n] for n in range(len(intervals))]


def _is_ranked(run: StoredRun) -> bool:
    return run.record.status == "ok" and not run.record.why_unranked()


def conditions_of(run: StoredRun) -> dict[str, str]:
    """All that has to be equal for a fair ranking, in words. What is not on record is left out."""
    record, machine = run.record, run.record.machine
    memory = f"{machine.memory_bytes / (1 << 30):.0f} GiB"  # it varies a little from boot to boot
    conditions = {
        "machine": f"{machine.cpu}, {machine.cpus} CPU{'s' * (machine.cpus != 1)}, {memory}",
        "runner": record.runner,
        "rules": _digest(run.task.model_dump(mode="json", exclude={"title", "demo"})),
    }
    if data := record.data:
        shape = f"{data.rows:,} \N{MULTIPLICATION SIGN} {data.dim:,}, {data.queries:,} queries"
        conditions["data"] = f"{'generated demo, ' * data.is_demo}{shape}, {_digest(data.hashes)}"
    conditions |= record.conditions()
    if record.stages:
        conditions["limits"] = _limits(record)
    return conditions


def _limits(record: RunRecord) -> str:
    limits, words = record.stages[0].limits, []
    if cpus := limits.get("cpus"):
        shape = f" ({record.cpu_shape})" if record.cpu_shape else ""
        words.append(f"{cpus.asked:g} CPU{'s' * (cpus.asked != 1)}{shape}")
    if memory := limits.get("memory_bytes"):
        whole = memory.asked >= record.machine.memory_bytes
        words.append("all memory" if whole else format_size(memory.asked))
    if record.options.timeout_s:
        words.append(f"{format_duration(record.options.timeout_s)} a stage")
    if record.rehearsal:
        words.append("rehearsal")
    missed = [label for n, (label, _) in LIMITS.items() if n in limits and limits[n].is_missed]
    return ", ".join(words) + (f" (not enforced: {', '.join(missed)})" if missed else "")


def _digest(value: object) -> str:
    return "#" + hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]
