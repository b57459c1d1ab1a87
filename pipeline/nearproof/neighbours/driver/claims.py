"""Holds a self-timed entry's claims against what the host saw of its command.

A busy machine makes the command longer and a true claim longer too, so it cannot bring an honest
entry past either bound. The claims' sum has no bound: probes may each count work that they share.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from nearproof.spec.units import format_duration

_CPU_BYTES_PER_S = 1e12
"""More than a core moves through its own L1 cache: two loads of 64 bytes a cycle, at 6 GHz."""
_CLOCK_DRIFT = 0.01
_CLOCK_STEP_S = 1.0
"""The entry may read a clock that counts whole seconds."""
_TINY_SHARE = 0.001
_START_UP_CPU_S = 10.0
"""What an interpreter or a compiler may spend before the first probe, without remark."""


@dataclass(frozen=True)
class Witnessed:
    """A command as the host saw it, and the size of one probe's work."""

    wall_s: float
    """From before its container was made until after it was gone."""
    cpu_s: float
    cpus: int
    queries: int
    dim: int
    k: int


@dataclass(frozen=True)
class Findings:
    impossible: tuple[str, ...]
    remarks: tuple[str, ...]


def check_claims(claims_s: Mapping[int, float], seen: Witnessed) -> Findings:
    """`claims_s` holds each probe's querytime by its number."""
    longest_s = seen.wall_s * (1 + _CLOCK_DRIFT) + _CLOCK_STEP_S
    # A query may have been cut to a byte a dimension beforehand. An id takes four.
    shortest_s = seen.queries * (seen.dim + 4 * seen.k) / (seen.cpus * _CPU_BYTES_PER_S)
    impossible = []
    if long := [number for number, claim_s in claims_s.items() if claim_s > longest_s]:
        impossible.append(
            f"{_claim(long, claims_s)}, but the whole command took {format_duration(seen.wall_s)}."
        )
    if short := [number for number, claim_s in claims_s.items() if claim_s < shortest_s]:
        impossible.append(
            f"{_claim(short, claims_s)}, but only to read {seen.queries:,} queries and write "
            f"their answers takes its CPUs over {shortest_s:.2g} s."
        )
    remarks = []
    claimed_cpu_s = sum(claims_s.values()) * seen.cpus
    if not short and claimed_cpu_s < _TINY_SHARE * (seen.cpu_s - _START_UP_CPU_S):
        remarks.append(
            f"Its claims account for under {100 * _TINY_SHARE:g} % of the command's "
            f"{format_duration(seen.cpu_s)} of CPU time. The rest may be building or loading."
        )
    return Findings(tuple(impossible), tuple(remarks))


def sum_up_claims(claims_s: Mapping[int, float], wall_s: float) -> str:
    """Where probes share work, their sum would read as a claim that cannot be true."""
    total_s = sum(claims_s.values())
    claimed = f"{format_duration(total_s)} in all"
    if total_s > wall_s and len(claims_s) > 1:
        longest = format_duration(max(claims_s.values()))
        claimed = f"up to {longest} each, which may include work that they share, such as the build"
    took = format_duration(wall_s)
    return f"Its probes claim {claimed}. By the host's clock the whole command took {took}."


def _claim(numbers: list[int], claims_s: Mapping[int, float]) -> str:
    others = f" (like {len(numbers) - 1} more)" * (len(numbers) > 1)
    return f"Probe {numbers[0]}{others} claims {claims_s[numbers[0]]:,.6g} s"
