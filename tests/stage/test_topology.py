"""Which CPUs a stage gets, on machines that are made up in the form of /sys."""

import os
from contextlib import ExitStack
from unittest.mock import Mock

import pytest

from nearproof.progress import silent
from nearproof.sandbox import topology
from nearproof.sandbox.guest import contention
from nearproof.sandbox.outcome import CpuRecord
from nearproof.sandbox.turns import claim_cpus

# How many CPUs there are, and what two of them have in common if they share a part.
AWS = {"cpus": 16, "core": lambda n: n % 8}
AZURE = {"cpus": 16, "core": lambda n: n // 2}
TWO_SOCKETS = {"cpus": 32, "core": lambda n: n % 16, "socket": lambda n: n % 2}
CHIPLETS = {"cpus": 32, "core": lambda n: n % 16, "cache": lambda n: n % 16 // 4}
TWO_NODES = {"cpus": 8, "node": lambda n: n // 2 % 2}
INTEL_HYBRID = {"cpus": 16, "core": lambda n: n // 2 if n < 8 else n, "atoms": "8-15"}
ARM_HYBRID = {"cpus": 8, "capacity": lambda n: (400, 400, 400, 400, 760, 760, 1010, 1024)[n]}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    devices = tmp_path / "sys/devices"
    monkeypatch.setattr(topology, "DEVICES", devices)

    def write(path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")

    def make(cpus, core=int, socket=lambda _: 0, cache=None, node=None, allowed=None, **hybrid):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed or range(cpus)))
        parts = {
            "topology/thread_siblings_list": core,
            "topology/core_siblings_list": socket,
            "cache/index0/shared_cpu_list": core,
            "cache/index3/shared_cpu_list": cache or socket,
        }
        for n in range(cpus):
            folder = devices / f"system/cpu/cpu{n}"
            for name, part in parts.items():
                write(folder / name, ",".join(str(m) for m in range(cpus) if part(m) == part(n)))
            (folder / f"node{(node or socket)(n)}").mkdir()
            if "capacity" in hybrid:
                write(folder / "cpu_capacity", hybrid["capacity"](n))
        if "atoms" in hybrid:
            write(devices / "cpu_atom/cpus", hybrid["atoms"])

    return make


@pytest.mark.parametrize(
    ("layout", "numbers", "shape"),
    [
        (AWS, range(8), "8 cores"),
        (AWS, range(10), "8 cores"),
        (AZURE, range(0, 16, 2), "8 cores"),
        (AZURE, [0, 1, 2, 3, 4, 6, 8, 10, 12, 14], "8 cores"),
        (AZURE, range(16), "8 cores"),
        (AZURE | {"allowed": [1, 2, 3, 6, 7]}, [1, 2, 6], "3 cores"),
        (TWO_SOCKETS, range(0, 16, 2), "8 cores"),
        (TWO_SOCKETS, [0, 1, *range(2, 16, 2)], "9 cores, 2 caches, 2 NUMA nodes, 2 sockets"),
        (TWO_SOCKETS | {"allowed": [0, 2, 3, 5, 7, 16]}, [3, 5, 7], "3 cores"),
        (TWO_NODES, [0, 1, 4, 5], "4 cores"),
        (CHIPLETS, range(8), "8 cores, 2 caches"),
        (CHIPLETS | {"allowed": range(2, 13)}, range(4, 12), "8 cores, 2 caches"),
        (INTEL_HYBRID, [0, 2, 4, 6], "4 cores"),
        (INTEL_HYBRID, [0, 2, 4, 6, 8, 9], "6 cores, 2 slow"),
        (ARM_HYBRID, [6], "1 core"),
        (ARM_HYBRID, [4, 6, 7], "3 cores, 1 slow"),
        ({"cpus": 0, "allowed": [2, 3, 5]}, [2, 3], "2 cores"),  # no /sys
    ],
)
def test_a_stage_gets_whole_fast_cores_that_lie_close_together(machine, layout, numbers, shape):
    machine(**layout)
    with claim_cpus(len(numbers), silent) as claimed:
        assert list(claimed) == topology.best_cpus(len(numbers)) == list(numbers)
    assert CpuRecord.of(claimed).shape == shape


def test_of_two_sockets_with_room_the_one_with_fewer_caches_is_taken(machine):
    machine(
        16, socket=lambda n: n // 8, cache=lambda n: n // 4, allowed=[*range(1, 7), *range(8, 12)]
    )
    assert topology.best_cpus(4) == [8, 9, 10, 11]


@pytest.mark.parametrize(
    ("layout", "first", "second", "waits"),
    [
        (AZURE, (0, 2, 4, 6), (8, 10, 12, 14), False),
        (AZURE, (0, 2, 4, 6, 8), (0, 2, 4, 6), True),  # and takes no idle sibling
        (AWS, (0,), tuple(range(16)), True),
        (TWO_SOCKETS, (0, 2), (1, 3), False),
        (INTEL_HYBRID, (0, 2, 4), (0, 2), True),  # and takes no slow core
        ({"cpus": 8, "cache": lambda n: n // 6}, (0, 1, 2, 3), (0, 1, 2, 3), True),
    ],
)
def test_a_second_run_gets_cores_as_good_as_the_first_or_waits(
    machine, layout, first, second, waits
):
    machine(**layout)
    with ExitStack() as held:
        assert held.enter_context(claim_cpus(len(first), silent)) == first
        waiting = Mock(side_effect=lambda *_: held.close())
        with claim_cpus(len(second), waiting) as claimed:
            assert (claimed, waiting.called) == (second, waits)


@pytest.mark.parametrize(
    ("busy_cpus", "own_s", "lost_s"),
    [
        ([0], 1, 0),
        ([0, 1], 1, 0.5),
        ([0, 3], 1, 0),  # beside the core that it left idle
        ([0, 4], 1, 0),
        ([0, 1], 2, 0),  # it has left its CPUs, and is its own rival
    ],
)
def test_a_program_on_an_idle_sibling_takes_time_from_the_stage(
    machine, tmp_path, monkeypatch, busy_cpus, own_s, lost_s
):
    def at(seconds):
        ticks = seconds * os.sysconf("SC_CLK_TCK")
        rows = (f"{ticks} 0 0 0" if n in busy_cpus else f"0 0 0 {ticks}" for n in range(16))
        text = "".join(f"cpu{n} {row} 0 0 0 0 0 0\n" for n, row in enumerate(rows))
        (tmp_path / "proc/stat").write_text(text)
        clock = Mock(monotonic=lambda: seconds, process_time=lambda: 0)
        monkeypatch.setattr(contention, "time", clock)

    machine(**AZURE, allowed=[0, 2])
    (tmp_path / "proc").mkdir()
    at(10)
    meter = contention.Meter(100, tmp_path)
    at(11)
    meter.update(100 + own_s)
    # A second in which it got half a second less takes a third of a second to make up.
    assert meter.lost_s == pytest.approx(lost_s / (own_s + lost_s))
    assert (meter.others_s > 0.1) == bool(lost_s)
