import pytest

from nearproof.errors import InputError
from nearproof.runs.kind import load_task
from nearproof.spec.limits import Host, Overrides, resolve_limits

GIB = 2**30
LARGE, SMALL = Host(64, 512 * GIB), Host(2, 8 * GIB)
TASK1, TASK2 = load_task("laion-task1").limits, load_task("laion-task2").limits


def test_a_large_host_gives_what_the_task_allows_and_storage_follows_memory():
    limits = resolve_limits(TASK2, LARGE, Overrides())
    assert (limits.cpus, limits.memory_bytes, limits.storage_bytes) == (8, 32 * GIB, 32 * GIB)
    assert not limits.host_is_short and not limits.notes


def test_a_small_host_gives_what_it_has_and_says_so():
    limits = resolve_limits(TASK2, SMALL, Overrides())
    assert (limits.cpus, limits.memory_bytes, limits.host_is_short) == (2, 8 * GIB, True)
    assert "32 GiB, and this host has 8 GiB" in limits.notes[1]


@pytest.mark.parametrize(("here", "given", "noted"), [(0, 0, "none"), (1, 1, "1"), (3, 2, None)])
def test_gpus_are_given_or_their_lack_is_noted(here, given, noted):
    task = TASK1.model_copy(update={"gpus": 2})
    limits = resolve_limits(task, Host(64, 512 * GIB, here), Overrides())
    assert limits.gpus == given
    expected = [f"The task allows 2 GPUs, and this run has {noted}"] if noted else []
    assert [note.partition(".")[0] for note in limits.notes] == expected


def test_a_task_without_limits_gets_the_whole_host():
    limits = resolve_limits(TASK1, LARGE, Overrides())
    assert (limits.cpus, limits.memory_bytes, limits.memory_is_rule) == (64, 512 * GIB, False)


def test_a_rehearsal_at_10m_rows_gets_3246_mib_and_the_allowance():
    limits = resolve_limits(TASK2, SMALL, Overrides(rehearse=True), 10_120_191 / 102_144_212)
    assert limits.memory_bytes == (3246 + 512) * 2**20
    assert not limits.host_is_short


def test_a_rehearsal_at_full_size_is_no_looser_than_the_task():
    assert resolve_limits(TASK2, LARGE, Overrides(rehearse=True), 1).memory_bytes == 32 * GIB


def test_a_task_without_a_memory_limit_cannot_be_rehearsed():
    with pytest.raises(InputError, match="--rehearse needs"):
        resolve_limits(TASK1, LARGE, Overrides(rehearse=True), 0.1)


def test_half_a_cpu_still_gets_a_thread():
    assert resolve_limits(TASK2, LARGE, Overrides(cpus=0.5)).threads == 1
