"""Runs the winning probe again, on queries that the submission cannot have remembered."""

from dataclasses import replace

import numpy as np

from nearproof.data import Dataset
from nearproof.data.vectors import Array
from nearproof.kinds.search.driver.indexing import LiveIndex
from nearproof.kinds.search.recheck.base_vectors import try_base_vectors
from nearproof.kinds.search.recheck.decision import decide
from nearproof.kinds.search.recheck.evidence import ROUNDS, Evidence, Round
from nearproof.kinds.search.recheck.nudging import holds_recall, nudged
from nearproof.neighbours.driver.timing import Answer
from nearproof.neighbours.judge.answers import checked_ids
from nearproof.neighbours.judge.recall import strict_recall
from nearproof.neighbours.record import RecheckRecord, SearchProbe
from nearproof.spec.submission import Params


class NeedsFreshStage(Exception):
    """Only a process that has not seen the queries can settle it. The text says why."""


def recheck(
    index: LiveIndex,
    winner: SearchProbe,
    first: Answer,
    *,
    is_fresh: bool,
    had_seen: bool = True,
    is_rebuilt: bool = False,
) -> tuple[RecheckRecord, Answer | None]:
    """`first` is the winner's answer, and `had_seen` whether it had met the queries before that.

    Also returns the answer to count in its place, if any.
    """
    answers, rounds, repeats_s = _search_again(index, winner.params, first, is_fresh)
    claimed = Round(first.seconds, winner.recall or 0, True)
    evidence = Evidence(claimed, had_seen, is_fresh, is_rebuilt, tuple(rounds), tuple(repeats_s))
    neighbours = first if rounds[0].recall_held else answers[0]

    def taking(seconds: float) -> Answer:
        timed = next(answer for answer in (first, *answers) if answer.seconds == seconds)
        return replace(timed, ids=neighbours.ids, distances=neighbours.distances)

    step, story = decide(evidence)
    if step == "try base vectors":
        answer, tried = try_base_vectors(index, winner.params, taking(evidence.claim_s))
        answers.append(answer)
        evidence = replace(evidence, base_vectors=tried)
        step, story = decide(evidence)
    if step == "try base vectors" or step == "try a fresh stage":
        raise NeedsFreshStage(f"Probe {winner.number} {story}")
    is_retimed = step == "replaced" and evidence.counted_s != evidence.claim_s
    record = RecheckRecord(
        outcome=step,
        reason=f"Probe {winner.number} {story}",
        probe=winner.number,
        fresh_stage=is_fresh,
        rounds=len(rounds),
        recall=rounds[0].recall,
        querytime=evidence.counted_s if is_retimed else evidence.best_s,
    )
    return record, taking(evidence.counted_s) if step == "replaced" else None


def _search_again(
    index: LiveIndex, params: Params, first: Answer, is_fresh: bool
) -> tuple[list[Answer], list[Round], list[float]]:
    """Being slow proves nothing: the machine may be busy. So a slow batch is searched once more,
    and it is memory only if every new batch is slower than every repeat, with the two interleaved.
    """
    data = index.data
    random = np.random.default_rng()  # not from --seed, which the submission knows
    answers: list[Answer] = []
    rounds: list[Round] = []
    repeats_s: list[float] = []
    while len(rounds) < ROUNDS:
        order = random.permutation(len(data.queries))
        queries = (data.queries if is_fresh and not rounds else nudged(data, random))[order]
        answer, judged = _judge(index.search_once(queries, params), order, first, data)
        answers.append(answer)
        rounds.append(judged)
        if judged.recall_held and not judged.is_slower_than(first.seconds):
            break
        repeats_s.append(index.search_once(queries, params).seconds)
    return answers, rounds, repeats_s


def _judge(answer: Answer, order: Array, first: Answer, data: Dataset) -> tuple[Answer, Round]:
    """The answer is put back in the order of the dataset's queries. Raises `InvalidOutput`."""

    def unshuffled(rows: Array) -> Array:
        return rows[np.argsort(order)] if rows.shape[:1] == order.shape else rows

    distances = None if answer.distances is None else unshuffled(answer.distances)
    answer = replace(answer, ids=unshuffled(answer.ids), distances=distances)
    ids = checked_ids(answer.ids, data)
    recall, held = strict_recall(ids, data.truth.ids, data.k)[0], holds_recall(ids, first.ids, data)
    return answer, Round(answer.seconds, recall, held, answer.seconds - answer.least_s)
