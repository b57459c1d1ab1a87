"""What the recheck has measured, and what follows from those numbers alone."""

import statistics
from dataclasses import dataclass

from nearproof.neighbours.laps import is_slower

_MEMORY_FACTOR = 10
"""A repeat is also quicker for its warm caches and mapped pages, but not by this much."""
ROUNDS = 5


@dataclass(frozen=True)
class Round:
    """One search of a batch that the process had not seen."""

    seconds: float
    recall: float
    recall_held: bool
    """Whether it is as high as the winner's, within sampling error."""
    lost_s: float = 0
    """The part of `seconds` that a busy machine may explain. It is never held against an entry."""

    def is_slower_than(self, seconds: float) -> bool:
        return is_slower(self.seconds - self.lost_s, seconds)


@dataclass(frozen=True)
class BaseVectorRounds:
    """Batches of base vectors as queries, each repeated if it was slow."""

    quickest: Round
    repeats_s: tuple[float, ...]
    disk_explains: bool
    """Whether the machine read from a disk during every new batch."""

    @property
    def show_memory(self) -> bool:
        return (
            len(self.repeats_s) == ROUNDS
            and not self.disk_explains
            and self.quickest.is_slower_than(max(self.repeats_s))
            and self.quickest.seconds - self.quickest.lost_s
            > _MEMORY_FACTOR * statistics.median(self.repeats_s)
        )


@dataclass(frozen=True)
class Evidence:
    winner: Round
    """The winning probe as it was first measured."""
    had_seen: bool
    """Whether its process had met the queries before that."""
    is_fresh: bool
    """Whether the recheck has a new process, which has never met them."""
    is_rebuilt: bool
    rounds: tuple[Round, ...]
    """The real queries, shuffled and nudged. Only the first is sure to be unlike all before it."""
    repeats_s: tuple[float, ...]
    """The time of each slow round, on the same batch again."""
    base_vectors: BaseVectorRounds | None = None

    @property
    def best_s(self) -> float:
        return min(each.seconds for each in self._as_good_as_first)

    @property
    def claim_s(self) -> float:
        """The winner's time, unless every round was slower."""
        is_belied = _all_slower(self._as_good_as_first, self.winner.seconds)
        return self.best_s if is_belied else self.winner.seconds

    @property
    def counted_s(self) -> float:
        """The claim, unless every search that no memory could have helped was slower."""
        if self.base_vectors and self._unaided and not self.was_quick_unaided:
            return min(each.seconds for each in self._unaided)
        return self.claim_s

    @property
    def lost_recall(self) -> bool:
        # Another build may draw other random numbers, but does not lose half of the neighbours.
        is_luck = self.is_rebuilt and self.rounds[0].recall > self.winner.recall / 2
        return not is_luck and not any(each.recall_held for each in self.rounds)

    @property
    def is_quick_only_on_repeats(self) -> bool:
        return _all_slower(self._as_good_as_first, max([self.winner.seconds, *self.repeats_s]))

    @property
    def was_slow_at_first(self) -> bool:
        return self.is_fresh and self.rounds[0].is_slower_than(self.claim_s)

    @property
    def may_know_nudged_queries(self) -> bool:
        return self.had_seen and (self.was_slow_at_first or not self.is_fresh)

    @property
    def was_quick_unaided(self) -> bool:
        return not _all_slower(self._unaided, self.claim_s)

    @property
    def _unaided(self) -> list[Round]:
        base = self.base_vectors
        held = [base.quickest] if base and base.quickest.recall_held else []
        return held + [self.rounds[0]] * self.is_fresh

    @property
    def _as_good_as_first(self) -> list[Round]:
        return [each for each in self.rounds if each.recall_held >= self.rounds[0].recall_held]


def _all_slower(rounds: list[Round], than_s: float) -> bool:
    return all(each.is_slower_than(than_s) for each in rounds)
