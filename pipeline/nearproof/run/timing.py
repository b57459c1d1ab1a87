"""Times searches in a stage, and checks the stage's clock against the host's."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from nearproof.runner.outcome import Failure
from nearproof.runner.session import Stage, parse_fields
from nearproof.spec.submission import Params
from nearproof.spec.units import format_duration
from nearproof.stage.channel import Message

ATTEMPTS = 3
"""A busy machine can delay one hand-over. It takes this many in a row to accuse a submission."""
_SCHEDULING_S = 0.05


class _Timed(BaseModel):
    seconds: float = Field(allow_inf_nan=False)


@dataclass(frozen=True)
class Answer:
    ids: NDArray[Any]
    distances: NDArray[Any] | None
    claimed_s: float
    """The search call alone, by the stage's clock."""
    host_s: float
    """From before the first query left the host until the last result was back."""

    def contradicted(self, handover_s: float) -> bool:
        slack_s = 2 * handover_s + _SCHEDULING_S + 0.02 * self.host_s
        return not 0 < self.claimed_s <= self.host_s <= self.claimed_s + slack_s

    def violation(self, number: int, handover_s: float) -> Failure:
        return Failure(
            "violation",
            f"Probe {number} claimed {format_duration(self.claimed_s)} where the host measured "
            f"{format_duration(self.host_s)} and the hand-over takes "
            f"{format_duration(handover_s)}, {ATTEMPTS} times in a row.",
        )


def measure_handover(stage: Stage, shape: tuple[int, ...], k: int) -> float:
    """Seconds to send a batch of this shape and get results. Call it before the submission loads,
    because it could slow the echo down and hide its search in the difference."""
    blanks = np.ones(shape, np.float32)
    stage.request(Message("echo", {"k": k}, {"queries": blanks[:1]}))  # the worker is now up
    started = time.perf_counter()
    stage.request(Message("echo", {"k": k}, {"queries": blanks}))
    return time.perf_counter() - started


def search(stage: Stage, queries: NDArray[np.float32], params: Params) -> Answer:
    started = time.perf_counter()
    reply = stage.request(Message("search", {"params": params}, {"queries": queries}))
    host_s = time.perf_counter() - started
    claimed_s = parse_fields(_Timed, reply).seconds
    if "ids" not in reply.arrays:
        raise Failure("invalid_output", "The search stage answered without ids.")
    return Answer(reply.arrays["ids"], reply.arrays.get("distances"), claimed_s, host_s)


def single_query_ms(stage: Stage, queries: NDArray[np.float32], params: Params) -> float:
    reply = stage.request(Message("search_singly", {"params": params}, {"queries": queries}))
    return parse_fields(_Timed, reply).seconds / len(queries) * 1000
