"""A machine has one cgroup version, so both are read here from copies of the kernel's layout."""

from nearproof.sandbox.guest.cgroup import Cgroup, Usage


def cgroup(root, membership, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files |= {"proc/self/cgroup": membership, "proc/meminfo": "SwapTotal:  8388604 kB\n"}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return Cgroup(root)


def limits(group):
    return group.memory_limit(), group.swap_limit(), group.cpu_limit(), group.pids_limit()


def test_v2_limits_and_usage(tmp_path):
    files = {
        "cgroup.controllers": "cpuset cpu memory pids\n",
        "memory.max": "2147483648\n",
        "memory.swap.max": "0\n",
        "cpu.max": "150000 100000\n",
        "cpuset.cpus.effective": "0-3,8\n",
        "pids.max": "512\n",
        "memory.stat": "anon 1000\nfile 500\nshmem 100\n",
        "memory.peak": "1700\n",
        "memory.events": "low 0\nhigh 0\nmax 9\noom 2\noom_kill 1\n",
        "cpu.stat": "usage_usec 2500000\n",
    }
    group = cgroup(tmp_path, "0::/\n", files)
    assert limits(group) == (2**31, 0, 1.5, 512)
    assert group.usage() == Usage(1100, 400, 1700, 2.5, 1)


def test_v2_limits_that_the_engine_dropped_read_as_absent(tmp_path):
    files = {
        "cgroup.controllers": "memory\n",
        "docker/c0/memory.max": "max\n",
        "docker/c0/cpu.max": "max 100000\n",
        "docker/c0/cpuset.cpus.effective": "0-3,8\n",
    }
    group = cgroup(tmp_path, "0::/docker/c0\n", files)
    assert limits(group) == (None, None, 5, None)
    assert group.usage() is None


def test_v1_without_swap_accounting_does_not_claim_a_swap_limit(tmp_path):
    files = {
        "memory/memory.limit_in_bytes": "1073741824\n",
        "cpu/cpu.cfs_quota_us": "-1\n",
        "cpu/cpu.cfs_period_us": "100000\n",
        "cpuset/cpuset.cpus": "2-3\n",
        "pids/pids.max": "max\n",
    }
    membership = "4:memory:/docker/c0\n3:cpu,cpuacct:/docker/c0\n"
    assert limits(cgroup(tmp_path, membership, files)) == (2**30, None, 2, None)


def test_v1_spells_no_limit_as_a_huge_number(tmp_path):
    files = {"memory/memory.limit_in_bytes": "9223372036854771712\n"}
    assert cgroup(tmp_path, "4:memory:/\n", files).memory_limit() is None


def test_the_usage_of_a_group_with_no_limit_is_not_taken_for_the_stages(tmp_path):
    files = {
        "memory/memory.limit_in_bytes": "9223372036854771712\n",
        "memory/memory.stat": "rss 8000000000\ncache 0\n",
    }
    assert cgroup(tmp_path, "4:memory:/\n", files).usage() is None
