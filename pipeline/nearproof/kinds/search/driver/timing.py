"""Times searches in a stage, and checks the stage's clock against the host's."""

import statistics
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from nearproof.sandbox.guest.channel import Message
from nearproof.sandbox.memory_file import open_memory_file
from nearproof.sandbox.outcome import Failure
from nearproof.sandbox.session import Stage, parse_fields
from nearproof.spec.submission import Params
from nearproof.spec.units import format_duration

ATTEMPTS = 5
"""A busy machine can delay a hand-over. It takes this many in a row to accuse a submission."""
_ECHOES = 5
_WAKE_UP_S = 0.002
_SCHEDULING_S = 0.05
_MAPPED_BYTES_PER_S, _SENT_BYTES_PER_S = 4e9, 2e8  # far slower than any machine in use


class _Timed(BaseModel):
    seconds: float = Field(allow_inf_nan=False)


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

    @property
    def seconds(self) -> float:
        """The time that counts. A claim under what the host saw gains nothing."""
        return max(self.claimed_s, 0.98 * self.host_s - 2 * self.handover_s - _WAKE_UP_S)

    @property
    def contradicted(self) -> bool:
        """Whether the two clocks are further apart than a busy machine usually puts them."""
        possible = 0 < self.claimed_s <= self.host_s
        return not possible or self.seconds > self.claimed_s + _SCHEDULING_S

    def violation(self) -> Failure:
        return Failure(
            "violation",
            f"A search claimed {format_duration(self.claimed_s)} where the host measured "
            f"{format_duration(self.host_s)} and the hand-over takes "
            f"{format_duration(self.handover_s)}, {ATTEMPTS} times in a row.",
        )


def measure_handover(stage: Stage, shape: tuple[int, ...], k: int) -> float:
    """Seconds to hand over a batch of this shape and get its ids. Call it before the submission
    loads, because it could slow the echo down and hide its search in the difference."""
    blanks = np.ones(shape, np.float32)
    echo = Message("echo", {"shape": shape, "k": k})
    measured_s = statistics.median(_exchange(stage, echo, blanks, _ECHOES)[1])
    stage.request(Message("end"))
    # Neither a busy moment nor, with the local runner, a package may earn a large allowance.
    moving_s = blanks.nbytes / _MAPPED_BYTES_PER_S + 8 * shape[0] * k / _SENT_BYTES_PER_S
    return min(measured_s, _SCHEDULING_S + moving_s)


def search(stage: Stage, queries: NDArray[np.float32], params: Params, handover_s: float) -> Answer:
    request = Message("race", {"shape": queries.shape, "params": params})
    reply, [host_s] = _exchange(stage, request, queries)
    claimed_s = parse_fields(_Timed, reply).seconds
    if "ids" not in reply.arrays:
        raise Failure("invalid_output", "The search stage answered without ids.")
    return Answer(reply.arrays["ids"], reply.arrays.get("distances"), claimed_s, host_s, handover_s)


def _exchange(
    stage: Stage, request: Message, queries: NDArray[np.float32], times: int = 1
) -> tuple[Message, list[float]]:
    """The queries wait in a file in memory, which the stage cannot reach until it is sent the
    descriptor. So it cannot start early, and yet no copying falls between the host's readings."""
    times_s = []
    with open_memory_file("queries") as file:
        file.write(np.ascontiguousarray(queries, np.float32).data)
        file.flush()
        for _ in range(times):
            stage.request(request)
            started = time.perf_counter()
            stage.send_file(file.fileno())
            reply = stage.receive()
            times_s.append(time.perf_counter() - started)
            later = stage.request(Message("distances")).arrays
        # These pages are charged to the host. A stage that kept them would have memory for free.
        file.truncate(0)
        file.truncate(queries.nbytes)
    # Ids that come after the clock has stopped do not count.
    arrays = {key: array for key, array in later.items() if key != "ids"}
    return replace(reply, arrays={**arrays, **reply.arrays}), times_s


def single_query_ms(stage: Stage, queries: NDArray[np.float32], params: Params) -> float:
    reply = stage.request(Message("search_singly", {"params": params}, {"queries": queries}))
    return parse_fields(_Timed, reply).seconds / len(queries) * 1000
