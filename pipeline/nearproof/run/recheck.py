"""Runs the winning probe again, on queries that the submission cannot have remembered."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from nearproof.data import Dataset
from nearproof.data.vectors import Array
from nearproof.judge.answers import checked_ids
from nearproof.judge.recall import columns_in, strict_recall, tie_aware_recall
from nearproof.run.indexing import LiveIndex
from nearproof.run.record import ProbeRecord, RecheckRecord
from nearproof.run.strangers import RECALL_DRIFT, ROUNDS, STANDARD_ERRORS, is_slower, try_strangers
from nearproof.run.timing import Answer
from nearproof.spec.submission import Params
from nearproof.spec.units import format_duration

_NUDGE = 0.002
"""How far a query is moved, as a share of its distance to its k-th neighbour."""


@dataclass(frozen=True)
class _Round:
    answer: Answer
    """In the order of the dataset's queries."""
    recall: float
    recall_held: bool


class NeedsFreshStage(Exception):
    """Only a process that has not seen the queries can settle it. The text says why."""


def recheck(
    index: LiveIndex,
    winner: ProbeRecord,
    first: Answer,
    *,
    is_fresh: bool,
    had_seen: bool = True,
    is_rebuilt: bool = False,
) -> tuple[RecheckRecord, Answer | None]:
    """`first` is the winner's answer, and `had_seen` whether it had met the queries before that.

    Also returns the answer to count in its place, if any.
    """
    rounds, repeats_s = _search_again(index, winner.params, first, is_fresh)
    # Only the first round is sure to be unlike all before it, so its recall is the one that counts.
    counted = rounds[0]
    held = (each.answer for each in rounds if each.recall_held >= counted.recall_held)
    best = min(held, key=lambda answer: answer.seconds)
    slower = is_slower(best.seconds, first.seconds)
    story = (
        f"Probe {winner.number} had recall {winner.recall:.4f} in "
        f"{format_duration(first.seconds)}, and on queries that it had not seen "
        f"{counted.recall:.4f} in {format_duration(best.seconds)}"
    )

    def ending(outcome: Literal["confirmed", "replaced", "failed"], words: str) -> RecheckRecord:
        return RecheckRecord(
            outcome=outcome,
            reason=story + words,
            probe=winner.number,
            fresh_stage=is_fresh,
            rounds=len(rounds),
            recall=counted.recall,
            querytime=best.seconds,
        )

    # Another build may draw other random numbers, but does not lose half of the neighbours to them.
    is_luck = is_rebuilt and counted.recall > (winner.recall or 0) / 2
    if not is_luck and not any(each.recall_held for each in rounds):
        return ending("failed", ": its answers depend on earlier searches."), None
    if slower and is_slower(best.seconds, max(repeats_s)):
        repeat = format_duration(max(repeats_s))
        return ending("failed", f", then {repeat} on the same again: it remembers."), None

    neighbours = first if counted.recall_held else counted.answer
    claim = _retimed(neighbours, best if slower else first)
    was_slow_at_first = is_fresh and is_slower(counted.answer.seconds, claim.seconds)
    if was_slow_at_first:
        took = format_duration(counted.answer.seconds)
        story += f", but {took} the one time that none like them came before"
    if had_seen and (was_slow_at_first or not is_fresh):
        strangers = try_strangers(index, winner.params, claim)
        took = format_duration(strangers.answer.seconds)
        story += f". With base vectors as queries it had {strangers.recall:.4f} in {took}"
        if strangers.remembered_s is not None:
            repeat = format_duration(strangers.remembered_s)
            return ending("failed", f", then {repeat} on the same again: it remembers."), None
        unseen = [strangers.answer] * strangers.recall_held + [counted.answer] * is_fresh
        if not is_fresh and all(is_slower(answer.seconds, claim.seconds) for answer in unseen):
            raise NeedsFreshStage(story)
        quickest = min(unseen, key=lambda answer: answer.seconds)
        if is_slower(quickest.seconds, claim.seconds):
            best, claim, slower = quickest, _retimed(claim, quickest), True
    if counted.recall_held and not slower:
        return ending("confirmed", "."), None
    recall = winner.recall if counted.recall_held else counted.recall
    words = f". So recall {recall:.4f} in {format_duration(claim.seconds)} counts."
    return ending("replaced", words), claim


def _search_again(
    index: LiveIndex, params: Params, first: Answer, is_fresh: bool
) -> tuple[list[_Round], list[float]]:
    """Being slow proves nothing: the machine may be busy. So a slow batch is searched once more,
    and it is memory only if every new batch is slower than every repeat, with the two interleaved.
    """
    data = index.data
    random = np.random.default_rng()  # not from --seed, which the submission knows
    rounds: list[_Round] = []
    repeats_s: list[float] = []
    while len(rounds) < ROUNDS:
        order = random.permutation(len(data.queries))
        queries = (data.queries if is_fresh and not rounds else _nudged(data, random))[order]
        rounds.append(_judge(index.search_once(queries, params), order, first, data))
        if rounds[-1].recall_held and not is_slower(rounds[-1].answer.seconds, first.seconds):
            break
        repeats_s.append(index.search_once(queries, params).seconds)
    return rounds, repeats_s


def _retimed(answer: Answer, timed: Answer) -> Answer:
    return replace(timed, ids=answer.ids, distances=answer.distances)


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
    allowed = RECALL_DRIFT + STANDARD_ERRORS * np.std(before - now) / np.sqrt(len(now))
    held = (
        before.mean() - now.mean() <= allowed
        or tie_aware_recall(first.ids, data) - tie_aware_recall(ids, data) <= allowed
    )
    return _Round(answer, strict_recall(ids, data.truth.ids, data.k)[0], bool(held))
