"""Runs the winning probe again, on queries that the submission cannot have remembered."""

from dataclasses import dataclass, replace

import numpy as np

from nearproof.data import Dataset
from nearproof.data.vectors import Array
from nearproof.judge.answers import checked_ids
from nearproof.judge.recall import columns_in, strict_recall, tie_aware_recall
from nearproof.run.indexing import LiveIndex
from nearproof.run.record import ProbeRecord, RecheckRecord
from nearproof.run.timing import Answer
from nearproof.spec.units import format_duration

ROUNDS = 5
_SLOWER_FACTOR, _SLOWER_S = 1.5, 0.005
_RECALL_DRIFT, _STANDARD_ERRORS = 0.01, 4
_NUDGE = 0.002
"""How far a query is moved, as a share of its distance to its k-th neighbour."""


@dataclass(frozen=True)
class _Round:
    answer: Answer
    """In the order of the dataset's queries."""
    recall: float
    recall_held: bool


def recheck(
    index: LiveIndex, winner: ProbeRecord, first: Answer, *, is_fresh: bool
) -> tuple[RecheckRecord, Answer | None]:
    """`first` is the winner's answer. Also returns the one to count in its place, if any.

    Being slow proves nothing: the machine may be busy. So a slow batch is searched once more, and
    it is memory only if every new batch is slower than every repeat, with the two interleaved.
    """
    data, params = index.data, winner.params
    random = np.random.default_rng()  # not from --seed, which the submission knows
    rounds: list[_Round] = []
    repeats_s: list[float] = []
    while len(rounds) < ROUNDS:
        order = random.permutation(len(data.queries))
        queries = (data.queries if is_fresh and not rounds else _nudged(data, random))[order]
        rounds.append(_judge(index.search(queries, params), order, first, data))
        if rounds[-1].recall_held and not _is_slower(rounds[-1].answer.seconds, first.seconds):
            break
        repeats_s.append(index.search(queries, params).seconds)

    # Only the first round is sure to be unlike all before it, so its recall is the one that counts.
    counted = rounds[0]
    best_s = min(each.answer.seconds for each in rounds if each.recall_held >= counted.recall_held)
    slower = _is_slower(best_s, first.seconds)
    record = RecheckRecord(
        outcome="replaced" if slower or not counted.recall_held else "confirmed",
        reason=f"Probe {winner.number} had recall {winner.recall:.4f} in "
        f"{format_duration(first.seconds)}, and on queries that it had not seen "
        f"{counted.recall:.4f} in {format_duration(best_s)}",
        probe=winner.number,
        fresh_stage=is_fresh,
        rounds=len(rounds),
        recall=counted.recall,
        querytime=best_s,
    )
    if not any(each.recall_held for each in rounds):
        return _ending(record, ": its answers depend on earlier searches.", failed=True), None
    if slower and _is_slower(best_s, max(repeats_s)):
        repeat = format_duration(max(repeats_s))
        return _ending(record, f", then {repeat} on the same again: it remembers.", True), None
    if record.outcome == "confirmed" and is_fresh and len(rounds) > 1:
        took = format_duration(counted.answer.seconds)
        return _ending(record, f", but {took} the one time that none like them came before."), None
    if record.outcome == "confirmed":
        return _ending(record, "."), None
    neighbours = first if counted.recall_held else counted.answer
    fastest = next(each.answer for each in rounds if each.answer.seconds == best_s)
    replacement = replace(fastest, ids=neighbours.ids, distances=neighbours.distances)
    return _ending(record, ": the latter counts."), replacement


def _ending(record: RecheckRecord, words: str, failed: bool = False) -> RecheckRecord:
    outcome = "failed" if failed else record.outcome
    return record.model_copy(update={"reason": record.reason + words, "outcome": outcome})


def _is_slower(seconds: float, than_s: float) -> bool:
    return seconds > _SLOWER_FACTOR * than_s + _SLOWER_S


def _nudged(data: Dataset, random: np.random.Generator) -> Array:
    """New bytes in every query, and all but the same neighbours."""
    queries, reach = data.queries, data.truth.distances[:, data.k - 1 : data.k]
    if data.metric == "ip":
        lengths = np.linalg.norm(queries, axis=1, keepdims=True)
        reach = lengths * np.sqrt(np.minimum(1, 2 * np.abs(reach)))
    steps = random.random(queries.shape, np.float32)
    steps *= _NUDGE * reach * np.sqrt(3 / queries.shape[1])
    # Away from zero, so that an index which truncates whole-numbered queries loses nothing.
    steps += np.nextafter(np.abs(queries), np.float32(np.inf))
    return np.asarray(np.copysign(steps, queries, out=steps))


def _judge(answer: Answer, order: Array, first: Answer, data: Dataset) -> _Round:
    """Raises `InvalidOutput`."""

    def unshuffled(rows: Array) -> Array:
        return rows[np.argsort(order)] if rows.shape[:1] == order.shape else rows

    distances = None if answer.distances is None else unshuffled(answer.distances)
    answer = replace(answer, ids=unshuffled(answer.ids), distances=distances)
    ids = checked_ids(answer.ids, data)
    wanted = data.truth.ids[:, : data.k]
    before, now = ((columns_in(wanted, each) >= 0).mean(axis=1) for each in (first.ids, ids))
    # A search that draws random numbers gives other answers each time, and a nudge breaks ties.
    allowed = _RECALL_DRIFT + _STANDARD_ERRORS * np.std(before - now) / np.sqrt(len(now))
    held = (
        before.mean() - now.mean() <= allowed
        or tie_aware_recall(first.ids, data) - tie_aware_recall(ids, data) <= allowed
    )
    return _Round(answer, strict_recall(ids, data.truth.ids, data.k)[0], bool(held))
