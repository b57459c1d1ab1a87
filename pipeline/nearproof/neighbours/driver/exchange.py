"""Hands a stage its queries and takes its answer, on the host's clock."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, Field

from nearproof.data.vectors import Array
from nearproof.neighbours.calls import with_rows
from nearproof.neighbours.guest.packing import pack
from nearproof.neighbours.timing.stopwatch import Stopwatch, Timing
from nearproof.sandbox.guest.channel import Message
from nearproof.sandbox.memory_file import open_memory_file
from nearproof.sandbox.outcome import Failure
from nearproof.sandbox.session import Stage, parse_fields
from nearproof.spec.submission import Params


class _Claim(BaseModel):
    seconds: float = Field(allow_inf_nan=False)


@dataclass(frozen=True)
class Answer:
    ids: Array
    distances: Array | None
    timing: Timing
    """From when the stage could first read a query until the last id was back."""
    claimed_s: float
    """The search call alone, by a clock that the entry can set."""


def search(stage: Stage, batch: Sequence[Array], params: Params) -> Answer:
    """The queries wait in a file in memory, which the stage cannot reach until it is sent the
    descriptor. So it cannot start early, and yet no copying falls between the host's readings."""
    layout, queries = pack(batch)
    with open_memory_file("queries") as file:
        file.write(queries.data)
        file.flush()
        stage.request(Message("race", {"layout": layout, "size": queries.nbytes, "params": params}))
        stopwatch = Stopwatch(stage)
        stage.send_file(file.fileno())
        reply = stage.receive()
        timing = stopwatch.stop()
        distances = stage.request(Message("distances")).arrays.get("distances")
        # These pages are charged to the host. A stage that kept them would have memory for free.
        file.truncate(0)
        file.truncate(queries.nbytes)
    if "ids" not in reply.arrays:
        raise Failure("invalid_output", "The search stage answered without ids.")
    return Answer(reply.arrays["ids"], distances, timing, parse_fields(_Claim, reply).seconds)


def search_singly(stage: Stage, batch: Sequence[Array], params: Params) -> tuple[float, float]:
    """Its seconds by the host's clock, which include the way there and back, and by the stage's."""
    asked, started = with_rows("search_singly", batch, params=params), time.perf_counter()
    reply = stage.request(asked)
    return time.perf_counter() - started, parse_fields(_Claim, reply).seconds
