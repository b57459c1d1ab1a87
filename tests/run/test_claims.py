"""A self-timed entry's claims, held against what the host saw."""

from dataclasses import replace

import pytest

from nearproof.neighbours.driver.claims import Findings, Witnessed, check_claims, sum_up_claims

SEEN = Witnessed(wall_s=9, cpu_s=16, cpus=2, queries=10_000, dim=768, k=30)


@pytest.mark.parametrize(
    ("claims_s", "finding"),
    [
        ({1: 2, 2: 9999}, "Probe 2 claims 9,999 s, but the whole command took 9"),
        ({1: 1e-9, 2: 2, 3: 1e-6}, "Probe 1 (like 1 more) claims 1e-09 s, but only to read 10,000"),
    ],
)
def test_a_claim_that_cannot_be_true_is_named(claims_s, finding):
    [found] = check_claims(claims_s, SEEN).impossible
    assert found.startswith(finding)


@pytest.mark.parametrize(
    ("claims_s", "seen"),
    [
        ({1: 10}, SEEN),  # a clock of whole seconds
        ({1: 8, 2: 8.2, 3: 8.4}, SEEN),  # each counts the work that they share
        ({1: 0.01}, replace(SEEN, wall_s=9000)),  # it waited for a busy machine
        ({1: 8}, replace(SEEN, cpu_s=0.1)),  # it waited for the disk
    ],
)
def test_what_an_honest_entry_may_claim_is_let_be(claims_s, seen):
    assert check_claims(claims_s, seen) == Findings((), ())


def test_a_tiny_share_of_the_cpu_time_is_only_remarked_on():
    found = check_claims({1: 0.01}, replace(SEEN, wall_s=300, cpu_s=600))
    assert not found.impossible and "under 0.1 % of the command's" in found.remarks[0]


def test_a_build_that_each_probe_counts_is_not_added_up():
    assert sum_up_claims({1: 5, 2: 6}, wall_s=12).startswith("Its probes claim 11 s in all.")
    assert sum_up_claims({1: 5, 2: 6}, wall_s=7).startswith("Its probes claim up to 6 s each,")
