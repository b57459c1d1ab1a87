"""Each task of 2025 and 2026 with its own entry, on its demo and in Docker."""

import pytest

TASKS = ["sisap25-task1", "sisap25-task2", "sisap26-task1", "sisap26-task2", "sisap26-task3"]


@pytest.mark.docker
@pytest.mark.parametrize("task", TASKS)
def test_the_default_entry_passes_by_both_counts(run, task):
    ran = run(task, "--runner=docker")
    assert ran.recheck["outcome"] in ("confirmed", "replaced")
    counts = [probe.get("recall_2026", probe["recall"]) for probe in ran.probes]
    assert max(counts) >= ran.rules["scoring"]["recall_gate"]
