"""Times searches in a stage, and checks the stage's clock against the host's."""

import statistics
import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from nearproof.data.sparse import packed
from nearproof.sandbox.clock import Spent
from nearproof.sandbox.guest.channel import Message
from nearproof.sandbox.memory_file import open_memory_file
from nearproof.sandbox.outcome import Failure
from nearproof.sandbox.session import Stage, parse_fields
from nearproof.spec.submission import Params

ATTEMPTS = 3
"""At a probe that the machine disturbs."""
_DISTURBED_SHARE, _DISTURBED_S = 0.1, 0.002
_SPIN_FACTOR = 2
"""Threads that spin while they wait for each other may burn this many times their work."""
_ECHOES = 5
_WAKE_UP_S = 0.002
_SCHEDULING_S = 0.05
_MAPPED_BYTES_PER_S, _SENT_BYTES_PER_S = 4e9, 2e8  # far slower than any machine in use


class _Timed(BaseModel):
    seconds: float = Field(allow_inf_nan=False)


def is_disturbed(seconds: float, lost_s: float) -> bool:
    return lost_s > _DISTURBED_SHARE * seconds + _DISTURBED_S


def least_seconds(seconds: float, lost_s: float, cpu_s: float, threads: int) -> float:
    if not is_disturbed(seconds, lost_s):
        return seconds
    return max(seconds - lost_s, min(seconds, cpu_s / threads) / _SPIN_FACTOR)


@dataclass(frozen=True)
class Answer:
    ids: NDArray[Any]
    distances: NDArray[Any] | None
    claimed_s: float
    """The search call alone, by the stage's clock."""
    host_s: float
    """From when the stage could first read a query until the last id was back."""
    handover_s: float
    """The same for a search that takes no time."""
    spent: Spent = field(default_factory=Spent)
    """From just before the search to just after it."""
    threads: int = 1

    @property
    def seconds(self) -> float:
        """The time that counts. A claim under what the host saw gains nothing."""
        claimed_s = self.claimed_s if self.claimed_s > 0 else self.host_s
        return max(claimed_s, 0.98 * self.host_s - 2 * self.handover_s - _WAKE_UP_S)

    @property
    def lost_s(self) -> float:
        """The most of `seconds` that the machine can be to blame for."""
        unclaimed_s = min(self.spent.host_late_s, self.seconds - self.claimed_s)
        return min(self.spent.lost_s + unclaimed_s, self.seconds)

    @property
    def is_disturbed(self) -> bool:
        return is_disturbed(self.seconds, self.lost_s)

    @property
    def least_s(self) -> float:
        """What it would have taken on an idle machine, at the least."""
        return least_seconds(self.seconds, self.lost_s, self.spent.cpu_s, self.threads)

    @property
    def contradicted(self) -> bool:
        """Whether the two clocks are further apart than a busy machine usually puts them."""
        possible = 0 < self.claimed_s <= self.host_s
        return not possible or self.seconds > self.claimed_s + _SCHEDULING_S


def measure_handover(
    stage: Stage, shape: tuple[int, ...], k: int, count: int | None = None
) -> float:
    """Seconds to hand over a batch of this shape and get its ids. Call it before the submission
    loads, because it could slow the echo down and hide its search in the difference.

    `count` is the number of queries, where they are packed into one dimension."""
    blanks, count = np.ones(shape, np.float32), count or shape[0]
    echo = Message("echo", {"shape": shape, "k": k, "count": count})
    measured_s = statistics.median(_exchange(stage, echo, blanks, _ECHOES)[1])
    stage.request(Message("end"))
    # Neither a busy moment nor, with the local runner, a package may earn a large allowance.
    moving_s = blanks.nbytes / _MAPPED_BYTES_PER_S + 8 * count * k / _SENT_BYTES_PER_S
    return min(measured_s, _SCHEDULING_S + moving_s)


def search(
    stage: Stage, queries: NDArray[np.float32], params: Params, handover_s: float, threads: int = 1
) -> Answer:
    queries = packed(queries)
    request = Message("race", {"shape": queries.shape, "params": params})
    reply, [host_s], spent = _exchange(stage, request, queries)
    claimed_s = parse_fields(_Timed, reply).seconds
    if "ids" not in reply.arrays:
        raise Failure("invalid_output", "The search stage answered without ids.")
    ids, distances = reply.arrays["ids"], reply.arrays.get("distances")
    return Answer(ids, distances, claimed_s, host_s, handover_s, spent, threads)


def _exchange(
    stage: Stage, request: Message, queries: NDArray[np.float32], times: int = 1
) -> tuple[Message, list[float], Spent]:
    """The queries wait in a file in memory, which the stage cannot reach until it is sent the
    descriptor. So it cannot start early, and yet no copying falls between the host's readings."""
    times_s = []
    with open_memory_file("queries") as file:
        file.write(np.ascontiguousarray(queries, np.float32).data)
        file.flush()
        for _ in range(times):
            stage.request(request)
            before = stage.spent()
            started = time.perf_counter()
            stage.send_file(file.fileno())
            reply = stage.receive()
            times_s.append(time.perf_counter() - started)
            spent = stage.spent() - before
            later = stage.request(Message("distances")).arrays
        # These pages are charged to the host. A stage that kept them would have memory for free.
        file.truncate(0)
        file.truncate(queries.nbytes)
    # Ids that come after the clock has stopped do not count.
    arrays = {key: array for key, array in later.items() if key != "ids"}
    return replace(reply, arrays={**arrays, **reply.arrays}), times_s, spent


def single_query_ms(stage: Stage, queries: NDArray[np.float32], params: Params) -> float:
    reply = stage.request(
        Message("search_singly", {"params": params}, {"queries": packed(queries)})
    )
    return parse_fields(_Timed, reply).seconds / len(queries) * 1000
