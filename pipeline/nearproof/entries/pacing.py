"""Shares a stream's time limit out among its searches, by what the work so far has taken."""

import math
from collections.abc import Iterator

from nearproof.neighbours.guest.stream_facts import StreamFacts

_FIRST_EFFORT, _LEAST_EFFORT = 32.0, 1.0
_MOST_GROWTH = 3
_FEWEST_QUERIES = 64
_FIRST_PRODUCT_S = 3e-11
"""A guess at exact search on one thread, for each value of a row and each query."""
_UNSPENT_SHARE, _UNSPENT_S = 0.02, 0.5
_INSTANT_S = 1e-9
_EQUAL_SHARE = 0.2
"""Of the spare time, this goes to all searches alike, and the rest by their rows."""
_CHANGES_MARGIN = 1.3
_TELLING_SHARE = 0.1
"""The first changes train the index, so the rest are projected fully only after this share."""
_EARLY_RESERVE, _LEAST_SHARE = 0.75, 0.2
_OVERSHOOT = 4
"""A part of a search may take this many times its allowance, and still end in time."""
_HOPE = 0.98
"""Exact search that is too slow is tried again now and then, unless it was twice too slow."""


class Pace:
    def __init__(self, stream: StreamFacts, dim: int, threads: int) -> None:
        self._stream = stream
        self._changes, self._changed = stream.inserted + stream.deleted, 0
        self._searches, self._unsearched_rows = stream.searches, stream.searched_rows
        self._last_left_s = stream.seconds_left()
        self._changing_s = self._longest_change_s = 0.0
        self._effort = _FIRST_EFFORT
        # By whether the search is exact. Each way starts small, since its speed is only a guess.
        self._batch = dict.fromkeys((False, True), _FEWEST_QUERIES)
        # These times are for one query, over the rows alive.
        self._exact_s = self._measured_exact_s = _FIRST_PRODUCT_S * dim / threads
        self._effort_s = self._exact_s / _FIRST_EFFORT

    def changed(self, rows: int) -> None:
        """All the time since the last call counts as this change's, the hand-over included."""
        spent_s = self._lap_s()
        self._changed += rows
        self._changing_s += spent_s
        self._longest_change_s = max(self._longest_change_s, spent_s)

    def parts(self, queries: int, rows: int) -> Iterator[tuple[slice, float]]:
        """The queries to search next, and their effort. The time until the next part is theirs."""
        self.changed(0)
        self._searches, self._unsearched_rows = self._searches - 1, self._unsearched_rows - rows
        done = 0
        while rows and (left := queries - done):
            queries_to_come = left + queries * max(self._searches, 0)
            pairs_to_come = left * rows + queries * max(self._unsearched_rows, 0)
            share = _EQUAL_SHARE / queries_to_come / rows + (1 - _EQUAL_SHARE) / pairs_to_come
            pair_s = share * self._spare_s()
            is_exact = self._exact_s <= pair_s
            if not is_exact:
                growth = min(pair_s / self._effort_s, _MOST_GROWTH)
                self._effort = min(max(self._effort * growth, _LEAST_EFFORT), rows)
            feared_s = _OVERSHOOT * rows * max(pair_s, 0 if is_exact else self._effort_s)
            safe = max(int(self._last_left_s / feared_s), _FEWEST_QUERIES) if pair_s else queries
            count = min(self._batch[is_exact], safe, left)
            yield slice(done, done + count), math.inf if is_exact else self._effort
            spent_s = max(self._lap_s(), _INSTANT_S) / count / rows
            if is_exact:
                self._exact_s = self._measured_exact_s = spent_s
            else:
                self._effort_s = spent_s
                self._exact_s = max(_HOPE * self._exact_s, self._measured_exact_s / 2)
            self._batch[is_exact] = min(4 * self._batch[is_exact], -(-queries // 2))
            done += count

    def _spare_s(self) -> float:
        """What all the searches to come may take."""
        left_s = self._last_left_s - _UNSPENT_SHARE * self._stream.seconds - _UNSPENT_S
        projected_s = self._changing_s * max(self._changes / max(self._changed, 1) - 1, 0)
        # One change may be due for much more upkeep than the mean.
        reserve_s = _CHANGES_MARGIN * projected_s + min(self._longest_change_s, 2 * projected_s)
        if self._changed < _TELLING_SHARE * self._changes:
            reserve_s = min(reserve_s, _EARLY_RESERVE * left_s)
        # The least effort finds next to nothing, so the margins give way before it comes to that.
        return max(left_s - reserve_s, _LEAST_SHARE * (left_s - projected_s), 0)

    def _lap_s(self) -> float:
        before_s, self._last_left_s = self._last_left_s, self._stream.seconds_left()
        return before_s - self._last_left_s
