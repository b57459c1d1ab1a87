"""The recheck's rules, as a table from evidence to outcome."""

from dataclasses import replace

import pytest

from nearproof.kinds.search.recheck.decision import decide
from nearproof.kinds.search.recheck.evidence import BaseVectorRounds, Evidence, Round

QUICK, SLOW, POOR = Round(0.1, 0.9, True), Round(2, 0.9, True), Round(0.1, 0.3, False)
HONEST = Evidence(QUICK, True, is_fresh=True, is_rebuilt=False, rounds=(QUICK,), repeats_s=())
SLOW_ONCE = {"rounds": (SLOW, QUICK), "repeats_s": (0.1,)}


def on_base(quickest, repeats_s=(), disk_explains=False):
    return {"base_vectors": BaseVectorRounds(quickest, repeats_s, disk_explains)}


@pytest.mark.parametrize(
    ("changes", "step", "counted_s"),
    [
        ({}, "confirmed", 0.1),
        ({"rounds": (POOR,) * 5, "repeats_s": (0.1,) * 5}, "failed", None),
        ({"rounds": (POOR, QUICK), "repeats_s": (0.1,)}, "replaced", 0.1),
        ({"rounds": (replace(POOR, recall=0.8),), "is_rebuilt": True}, "replaced", 0.1),
        ({"rounds": (SLOW,) * 5, "repeats_s": (0.1,) * 5}, "failed", None),
        ({"rounds": (SLOW,) * 5, "repeats_s": (0.1, 0.1, 2, 0.1, 0.1)}, "replaced", 2),
        ({"rounds": (replace(SLOW, lost_s=1.9),) * 5, "repeats_s": (0.1,) * 5}, "confirmed", 0.1),
        ({"rounds": (replace(SLOW, lost_s=1),) * 5, "repeats_s": (0.1,) * 5}, "failed", None),
        (SLOW_ONCE | on_base(replace(SLOW, lost_s=1.9), (0.1,) * 5), "confirmed", 0.1),
        (SLOW_ONCE, "try base vectors", None),
        (SLOW_ONCE | {"had_seen": False}, "confirmed", 0.1),
        (SLOW_ONCE | on_base(QUICK), "confirmed", 0.1),
        (SLOW_ONCE | on_base(POOR), "replaced", 2),
        (SLOW_ONCE | on_base(SLOW, (0.1,) * 5), "failed", None),
        (SLOW_ONCE | on_base(SLOW, (0.1,) * 5, disk_explains=True), "replaced", 2),
        ({"is_fresh": False}, "try base vectors", None),
        ({"is_fresh": False} | on_base(QUICK), "confirmed", 0.1),
        ({"is_fresh": False} | on_base(POOR), "try a fresh stage", None),
        ({"is_fresh": False} | on_base(SLOW, (2,) * 5), "try a fresh stage", None),
    ],
)
def test_the_outcome_and_the_time_that_counts(changes, step, counted_s):
    evidence = replace(HONEST, **changes)
    assert decide(evidence)[0] == step
    assert counted_s in (None, evidence.counted_s)
