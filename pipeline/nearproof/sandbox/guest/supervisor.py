"""The first process of a stage. It never runs submission code, so the host can believe it.

It connects to the host's socket three times: for its own reports (lines of JSON), for the worker's
output, and for the worker's channel. When the host hangs up, however it died, the stage ends.
A byte from the host asks for the meter's totals, and may first stop or continue the worker.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import socket
import sys
import time
import traceback
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

from nearproof.sandbox.guest.account import hand_back, take_on
from nearproof.sandbox.guest.cgroup import (
    Cgroup,
    Usage,
    process_tree,
    process_usage,
    read_counters,
)
from nearproof.sandbox.guest.contention import Meter
from nearproof.sandbox.guest.gate import wait_for_the_host
from nearproof.sandbox.guest.isolation import Witness, has_no_network, hides

ASK, PAUSE, RESUME = b"?", b"s", b"c"
_SIGNALS = {PAUSE[0]: signal.SIGSTOP, RESUME[0]: signal.SIGCONT}
SAMPLE_INTERVAL_S = 0.1
_METER_INTERVAL_S = 1.0
_CONNECT_TIMEOUT_S = 120
_PR_SET_DUMPABLE = 4


def supervise(
    socket_path: str, patience_s: float = _CONNECT_TIMEOUT_S, status: int = 0
) -> NoReturn:
    watch, log, channel = (connect(socket_path, patience_s) for _ in range(3))
    orders = json.loads(watch.makefile("rb").readline())
    # A process that is not dumpable cannot be traced, nor its descriptors opened, by its own uid.
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    cgroup = Cgroup() if orders["contained"] else None
    in_force = _limits_in_force(cgroup, orders["witnesses"]) if cgroup else {}
    _report(watch, limits=in_force, cpus=sorted(os.sched_getaffinity(0)))

    worker = os.fork()
    if worker == 0:
        watch.close()
        try:
            _work(orders, log, channel)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    log.close()
    channel.close()
    # Where the kernel will not stop the worker at its memory limit, the samples have to.
    _watch(watch, worker, cgroup, orders["memory_bytes"], not in_force.get("memory_bytes"))
    if own := orders.get("own"):
        hand_back(own["owner"], own["folders"])
    os._exit(status)


def connect(path: str, patience_s: float = _CONNECT_TIMEOUT_S) -> socket.socket:
    deadline = time.monotonic() + patience_s
    connection = socket.socket(socket.AF_UNIX)
    while connection.connect_ex(path):
        if time.monotonic() > deadline:
            sys.exit(f"nobody listens on {path}")
        time.sleep(0.01)
    return connection


def _report(watch: socket.socket, **fields: object) -> None:
    with contextlib.suppress(ConnectionError):
        watch.sendall(json.dumps({"at": time.monotonic(), **fields}).encode() + b"\n")


def _limits_in_force(cgroup: Cgroup, hidden: list[Witness]) -> dict[str, object]:
    return {
        "memory_bytes": cgroup.memory_limit(),
        "swap_bytes": cgroup.swap_limit(),
        "cpus": cgroup.cpu_limit(),
        "pids": cgroup.pids_limit(),
        "no_network": has_no_network(),
        "read_only_root": bool(os.statvfs("/").f_flag & os.ST_RDONLY),
        "no_capabilities": read_counters(Path("/proc/self/status")).get("CapBnd") == 0,
        "private_mounts": hides(hidden),
    }


def _work(orders: dict[str, Any], log: socket.socket, channel: socket.socket) -> NoReturn:
    os.setsid()
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)
    with contextlib.suppress(OSError):
        # The kernel then kills the worker first, and the supervisor lives to tell of it.
        Path("/proc/self/oom_score_adj").write_text("1000")
    os.dup2(log.fileno(), 1)
    os.dup2(log.fileno(), 2)
    sys.stdout = os.fdopen(1, "w", buffering=1, errors="backslashreplace", closefd=False)
    os.chdir(orders["cwd"])
    os.environ.pop("HOME", None)  # the engine's is that of the supervisor's user
    os.environ.update(orders["environment"])
    if own := orders.get("own"):
        take_on(own["user"], own["folders"])
    if orders.get("terminal"):
        _open_terminal(channel)
    if isinstance(orders["program"], list):
        become(orders["program"])
    if own:
        if own["is_held"]:
            wait_for_the_host(channel)
        os.dup2(channel.fileno(), 0)
        become([*own["serve"], orders["program"], "0"])

    # Only now, because numpy sizes its thread pool from the environment as it loads.
    from nearproof.sandbox.guest.worker import run_program

    run_program(orders["program"], channel)
    os._exit(0)


def _open_terminal(channel: socket.socket) -> None:
    outer, inner = os.openpty()
    socket.send_fds(channel, [b"\0"], [outer])
    os.close(outer)
    os.login_tty(inner)
    for key in (signal.SIGINT, signal.SIGQUIT):  # a job in the background starts with both ignored
        signal.signal(key, signal.SIG_DFL)


def become(command: list[str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]} cannot be started: {error.strerror}")
        os._exit(127)  # as a shell does


def _obey(watch: socket.socket, worker: int) -> int:
    """Returns how many bytes the host has sent, or 0 if it has hung up."""
    try:
        orders = watch.recv(4096)
    except ConnectionError:
        return 0
    for sent in filter(None, map(_SIGNALS.get, orders)):
        _signal_all(worker, sent)
    return len(orders)


def _signal_all(worker: int, sent: signal.Signals) -> None:
    """Its group, and whatever below us has left that."""
    with contextlib.suppress(OSError):
        os.killpg(worker, sent)
    for process, _ in islice(process_tree(Path("/proc/self")), 1, None):
        with contextlib.suppress(OSError):
            os.kill(int(process.name), sent)


def _has_ended(worker: int) -> bool:
    """Also reaps the orphans that process 1 inherits, which would count as processes for ever."""
    while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if ended.si_pid == worker:
            return True
        os.waitpid(ended.si_pid, 0)
    return False


def _watch(
    watch: socket.socket, worker: int, cgroup: Cgroup | None, memory_bytes: int, must_cap: bool
) -> None:
    def measure() -> Usage:
        return (cgroup and cgroup.usage()) or process_usage(worker)

    # The handler does nothing, but its wake-up byte ends the wait as soon as the worker does.
    woken, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    over_cap, meter, asked, meter_due = False, Meter(measure().cpu_s), 0, 0.0
    while not _has_ended(worker):
        usage = measure()
        _report(watch, usage=asdict(usage))
        over_cap = must_cap and usage.anonymous_bytes > memory_bytes
        if over_cap:
            break
        if asked or time.monotonic() > meter_due:
            before_s = time.process_time()
            is_near_limit = usage.anonymous_bytes + usage.cache_bytes > 0.8 * memory_bytes
            meter.update(usage.cpu_s, is_near_limit)
            # It shares the stage's CPUs, so very many threads are read less often.
            meter_due = (
                time.monotonic() + _METER_INTERVAL_S + 100 * (time.process_time() - before_s)
            )
            _report(watch, meter=[meter.cpu_s, meter.lost_s, meter.others_s], answers=asked)
        ready, asked = select.select([watch.fileno(), woken], [], [], SAMPLE_INTERVAL_S)[0], 0
        if watch.fileno() in ready and not (asked := _obey(watch, worker)):
            break
        if woken in ready:
            os.read(woken, 4096)
    _signal_all(worker, signal.SIGCONT)  # with no container, some might stay stopped for ever
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError):
            kill(worker, signal.SIGKILL)
    _, status, spent = os.wait4(worker, 0)
    usage = measure()
    usage = replace(
        usage,
        cpu_s=usage.cpu_s or spent.ru_utime + spent.ru_stime,
        peak_bytes=usage.peak_bytes or spent.ru_maxrss * 1024,
        oom_kills=usage.oom_kills + over_cap,
    )
    _report(watch, usage=asdict(usage), exit_code=os.waitstatus_to_exitcode(status))
