"""What the recheck has measured, and what follows from those numbers alone."""

import statistics
from dataclasses import dataclass

_SLOWER_FACTOR, _SLOWER_S = 1.5, 0.005
_MEMORY_FACTOR = 10
"""A repeat is also quicker for its warm caches and mapped pages, but not by this much."""
ROUNDS = 5


def is_slower(seconds: float, than_s: float) -> bool:
    return seconds > _SLOWER_FACTOR * than_s + _SLOWER_S


@dataclass(frozen=True)
class Round:
    """One search of a batch that the process had not seen."""

    seconds: float
    recall: float
    recall_held: bool
    """Whether it is as high as the winner's, within sampling error."""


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
            and is_slower(self.quickest.seconds, max(self.repeats_s))
            and self.quickest.seconds > _MEMORY_FACTOR * statistics.median(self.repeats_s)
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
        return min(r.seconds for r in self.rounds if r.recall_held >= self.rounds[0].recall_held)

    @property
    def claim_s(self) -> float:
        """The winner's time, unless every round was slower."""
        return self.best_s if is_slower(self.best_s, self.winner.seconds) else self.winner.seconds

    @property
    def counted_s(self) -> float:
        """The claim, unless every search that no memory could have helped was slower."""
        unaided_s = min(self._unaided_s, default=0) if self.base_vectors else 0
        return unaided_s if is_slower(unaided_s, self.claim_s) else self.claim_s

    @property
    def lost_recall(self) -> bool:
        # Another build may draw other random numbers, but does not lose half of the neighbours.
        is_luck = self.is_rebuilt and self.rounds[0].recall > self.winner.recall / 2
        return not is_luck and not any(each.recall_held for each in self.rounds)

    @property
    def is_quick_only_on_repeats(self) -> bool:
        was_slow = is_slower(self.best_s, self.winner.seconds)
        return was_slow and is_slower(self.best_s, max(self.repeats_s))

    @property
    def was_slow_at_first(self) -> bool:
        return self.is_fresh and is_slower(self.rounds[0].seconds, self.claim_s)

    @property
    def may_know_nudged_queries(self) -> bool:
        return self.had_seen and (self.was_slow_at_first or not self.is_fresh)

    @property
    def was_quick_unaided(self) -> bool:
        return any(not is_slower(seconds, self.claim_s) for seconds in self._unaided_s)

    @property
    def _unaided_s(self) -> list[float]:
        base = self.base_vectors
        held = [base.quickest.seconds] if base and base.quickest.recall_held else []
        return held + [self.rounds[0].seconds] * self.is_fresh
