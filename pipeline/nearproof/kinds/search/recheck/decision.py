"""From the recheck's evidence to its outcome. The first rule that applies decides."""

from collections.abc import Callable
from typing import Literal

from nearproof.kinds.search.recheck.evidence import Evidence
from nearproof.neighbours.laps import is_slower
from nearproof.spec.units import format_duration

Step = Literal["confirmed", "replaced", "failed", "try base vectors", "try a fresh stage"]
_REMEMBERS = ", then {repeat} on the same queries again: it remembers."
_BUSY = ". A busy machine explains the difference."
_COUNTS = ". So recall {recall:.4f} in {counted} counts."

RULES: tuple[tuple[Callable[[Evidence], object], Step, str], ...] = (
    (lambda e: e.lost_recall, "failed", ": its answers depend on earlier searches."),
    (lambda e: e.is_quick_only_on_repeats, "failed", _REMEMBERS),
    (lambda e: e.may_know_nudged_queries and not e.base_vectors, "try base vectors", ""),
    (lambda e: e.base_vectors and e.base_vectors.show_memory, "failed", _REMEMBERS),
    (lambda e: e.base_vectors and not (e.is_fresh or e.was_quick_unaided), "try a fresh stage", ""),
    (lambda e: not e.rounds[0].recall_held, "replaced", _COUNTS),
    (lambda e: e.counted_s != e.winner.seconds, "replaced", _COUNTS),
    (lambda e: is_slower(e.best_s, e.winner.seconds), "confirmed", _BUSY),
    (lambda e: True, "confirmed", "."),
)


def decide(evidence: Evidence) -> tuple[Step, str]:
    """Also returns the reason, as what follows the words "Probe N"."""
    step, ending = next((step, ending) for applies, step, ending in RULES if applies(evidence))
    winner, first, base = evidence.winner, evidence.rounds[0], evidence.base_vectors
    story = (
        f"had recall {winner.recall:.4f} in {format_duration(winner.seconds)}, and on queries "
        f"that it had not seen, recall {first.recall:.4f} in {format_duration(evidence.best_s)}"
    )
    if evidence.was_slow_at_first:
        story += f", but its first search in a new container took {format_duration(first.seconds)}"
    if base:
        recall, took = base.quickest.recall, format_duration(base.quickest.seconds)
        story += f". With base vectors as queries it had recall {recall:.4f} in {took}"
    return step, story + ending.format(
        repeat=format_duration(max((base or evidence).repeats_s, default=0)),
        recall=winner.recall if first.recall_held else first.recall,
        counted=format_duration(evidence.counted_s),
    )
