"""A running stage as its driver sees it: its messages, and the reason when it ends."""

import json
import math
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, FiniteFloat, ValidationError

from nearproof.errors import MachineError
from nearproof.paths import cache_folder
from nearproof.progress import Progress
from nearproof.sandbox.clock import Spent
from nearproof.sandbox.files import SCRATCH_PREFIX, work_folder
from nearproof.sandbox.gauge import Gauge
from nearproof.sandbox.guest.channel import Channel, Message, ProtocolError
from nearproof.sandbox.guest.gate import is_held
from nearproof.sandbox.guest.isolation import witnesses
from nearproof.sandbox.guest.portable import SERVE, WORKER
from nearproof.sandbox.guest.supervisor import PAUSE, RESUME
from nearproof.sandbox.monitor import Monitor
from nearproof.sandbox.outcome import CpuRecord, Failure, StageRecord, Status, compare_limits
from nearproof.sandbox.runner import Mount, Runner, Sandbox, StageSpec
from nearproof.sandbox.terminal import relay
from nearproof.spec.units import format_size

START_TIMEOUT_S = 120
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "PYTHON_CPU_COUNT",
)
_LEFT_TO_AN_IMAGE = {"HOME", "TMPDIR", "LD_PRELOAD"}
_ADVICE = {
    "BdbQuit": " To stop at a breakpoint, use `nearproof shell`.",
    "ModuleNotFoundError": " If it is a package, list it in `requirements` or give --requirement.",
}
M = TypeVar("M", bound=BaseModel)


class _Progress(BaseModel):
    what: str
    done: FiniteFloat
    total: FiniteFloat | None


class Stage:
    """A call raises `Failure` once the stage has ended or broken a limit."""

    def __init__(
        self,
        spec: StageSpec,
        sandbox: Sandbox,
        channel: Channel,
        monitor: Monitor,
        progress: Progress,
    ) -> None:
        self.paths = sandbox.paths
        """Each mount as the stage sees it, and `scratch`, its empty working directory."""
        self._spec, self._sandbox, self._progress = spec, sandbox, progress
        self._channel, self._monitor = channel, monitor

    def send(self, message: Message) -> None:
        try:
            self._channel.send(message)
        except EOFError:
            while True:  # its last words may say why, and reading past them raises
                self.receive()

    def receive(self) -> Message:
        while True:
            try:
                message = self._channel.receive()
            except EOFError:
                raise self._diagnose(None) from None
            except ProtocolError as error:
                raise Failure("invalid_output", f"The submission sent {error}.") from None
            if message.kind == "failed":
                raise self._diagnose(message)
            if self._monitor.failure:
                raise self._monitor.failure
            if message.kind != "progress":
                return message
            report = parse_fields(_Progress, message)
            self._progress(report.what[:80], report.done, report.total)

    def request(self, message: Message) -> Message:
        self.send(message)
        return self.receive()

    def send_file(self, descriptor: int) -> None:
        """For a stage that waits in `Channel.receive_file`. If it has ended, `receive` says why."""
        with suppress(ConnectionError):
            self._channel.send_file(descriptor)

    def wait(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        """For a stage whose program is a command: returns when it has ended well."""
        while self._monitor.is_alive():  # Ctrl-C in `join` would mark the thread as ended
            meanwhile()
            time.sleep(0.005)
        if self._monitor.failure or self._monitor.exit_code != 0 or self._monitor.last.oom_kills:
            raise self._diagnose(None)

    def attach(self, first: Message | None, before_a_line: Callable[[], None]) -> int:
        """Hands the user the stage's terminal, and returns its program's exit status."""
        monitor = self._monitor
        try:
            terminal = self._channel.receive_file()
        except EOFError:
            raise self._diagnose(None) from None
        try:
            if first:
                self.send(first)
            relay(terminal, monitor.is_alive, before_a_line)
            monitor.join(1)
        finally:
            os.close(terminal)
        if monitor.failure or monitor.exit_code is None or monitor.last.oom_kills:
            raise self._diagnose(None)
        return monitor.exit_code if monitor.exit_code >= 0 else 128 - monitor.exit_code

    def restart_clock(self, timeout_s: float, phase: str | None = None) -> None:
        """Begin a new time limit. What goes wrong from now on bears the name of `phase`."""
        self._monitor.end_clock()
        self._monitor.clock.restart(timeout_s)
        if phase:
            self._monitor.clock.subject = f"The {phase}"

    def credit_clock(self, seconds: float) -> None:
        """Add to the present time limit, for work that was our choice and not the entry's."""
        self._monitor.clock.credit(seconds)

    def pause(self) -> None:
        """Stops its processes, whose idle threads may spin, and its time limit."""
        self.restart_clock(math.inf)
        self._monitor.spent(PAUSE)

    def resume(self, timeout_s: float) -> None:
        self._monitor.spent(RESUME)
        self.restart_clock(timeout_s)

    def spent(self) -> Spent:
        return self._monitor.spent()

    def _diagnose(self, last_words: Message | None) -> Failure:
        monitor, name, subject = self._monitor, self._spec.name, self._monitor.clock.subject
        # The worker has closed its channel, so it is all but gone: let it end in its own way.
        monitor.join(1)
        monitor.stop()
        monitor.join()
        monitor.check_storage()
        if monitor.failure:
            return monitor.failure
        said = last_words.fields if last_words else {}
        error = _in_one_line(said.get("error")).rstrip(".")
        death = self._sandbox.death() if monitor.exit_code is None else None
        if monitor.last.oom_kills or (death and death.out_of_memory):
            return self._out_of_memory()
        if said.get("status") == "invalid_output":
            return Failure("invalid_output", f"{error}.")
        if said.get("status") == "no_space" and monitor.disk_is_short():
            return Failure("interrupted", f"The disk has no room for the {name} stage.", True)
        if said:
            status: Status = "out_of_memory" if said.get("status") == "out_of_memory" else "crashed"
            short = status == "out_of_memory" and self._spec.limits.host_is_short
            advice = _ADVICE.get(error.partition(":")[0], "")
            return Failure(status, f"{subject} raised {error}{_place(said)}.{advice}", short)
        if monitor.exit_code is None:
            return Failure("interrupted", f"The {name} stage was stopped from outside.", True)
        if monitor.exit_code < 0:
            how = f"died of signal {-monitor.exit_code} ({signal.strsignal(-monitor.exit_code)})"
        else:
            how = f"exited by itself with status {monitor.exit_code}"
        return Failure("crashed", f"{subject} {how}; no out-of-memory kill was seen.")

    def _out_of_memory(self) -> Failure:
        name, limits, peak = self._spec.name, self._spec.limits, self._monitor.peak_bytes
        # The kernel also counts a kill that the whole machine's shortage caused.
        below_limit = self._monitor.exit_code is not None and peak < 0.8 * limits.memory_bytes
        if limits.host_is_short or below_limit:
            reason = (
                f"The machine ran out of memory when the {name} stage "
                f"had {format_size(peak)}, which is less than the rules allow."
            )
            return Failure("out_of_memory", reason, machine_fault=True)
        limit = format_size(limits.memory_bytes)
        return Failure(
            "out_of_memory", f"{self._monitor.clock.subject} needed more than its {limit}."
        )


def _in_one_line(said: object) -> str:
    return " ".join(str(said).split())[:400].encode(errors="replace").decode()


def _place(said: Mapping[str, object]) -> str:
    return f" ({_in_one_line(said['place'])})" if said.get("place") else ""


def parse_fields(model: type[M], message: Message) -> M:
    """A stage's fields as a typed value. The submission shares that process, so trust nothing."""
    try:
        return model.model_validate_json(json.dumps(message.fields))
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))[:80] or "reply"
        problem = fault["msg"].removeprefix("Value error, ")
        raise Failure("invalid_output", f"Refused the submission's {where}: {problem}.") from None


@contextmanager
def open_stage(
    runner: Runner,
    spec: StageSpec,
    out: Path,
    progress: Progress,
    on_end: Callable[[StageRecord], None],
    salvage: Callable[[Path], None] = lambda _: None,
) -> Iterator[Stage]:
    """Run a stage until the block ends. However it ends, `on_end` gets its measurements, and then
    `salvage` its scratch folder."""
    log, samples = Path("logs", f"{spec.name}.log"), Path("logs", f"{spec.name}-memory.csv")
    (out / "logs").mkdir(exist_ok=True)
    progress(f"Starting the {spec.name} stage", 0, None)
    with ExitStack() as stack:
        scratch = stack.enter_context(work_folder(out / f"{SCRATCH_PREFIX}{spec.name}"))
        stack.callback(salvage, scratch)
        spec = replace(spec, mounts={**spec.mounts, "scratch": Mount(scratch, writable=True)})
        sandbox = stack.enter_context(runner.launch(spec))
        connections = _accept(sandbox, stack)
        gauge = Gauge(sandbox.own, spec.limits.storage_bytes) if sandbox.own else None
        connections[0].sendall(_orders(spec, sandbox, out))
        moved = {name: Mount(path, writable=True) for name, path in sandbox.written_at.items()}
        watched = replace(spec, mounts={**spec.mounts, **moved})
        monitor = Monitor(watched, connections, out / log, out / samples, gauge)
        monitor.start()
        try:
            channel = Channel(connections[2], spec.max_reply_bytes)
            yield Stage(spec, sandbox, channel, monitor, progress)
        finally:
            wall_s = time.monotonic() - monitor.started_at
            monitor.end_clock()
            monitor.stop()
            monitor.join()
            monitor.check_storage()
            record = StageRecord(
                name=spec.name,
                wall_s=wall_s,
                cpu_s=monitor.last.cpu_s,
                lost_s=monitor.clock.totals().lost_s,
                peak_memory_bytes=monitor.peak_bytes,
                peak_anonymous_bytes=monitor.peak_anonymous_bytes,
                peak_cache_bytes=monitor.peak_cache_bytes,
                stored_bytes=monitor.stored_bytes,
                limits=compare_limits(spec, monitor.in_force, bool(sandbox.own)),
                cpus=CpuRecord.of(monitor.cpus) if monitor.cpus else None,
                log=str(log),
                memory_samples=str(samples),
            )
            on_end(record)
        if monitor.failure:
            raise monitor.failure


def _accept(sandbox: Sandbox, stack: ExitStack) -> list[socket.socket]:
    """The supervisor's three connections. Nobody can make a fourth."""
    connections: list[socket.socket] = []
    deadline = time.monotonic() + START_TIMEOUT_S
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(sandbox.socket_path))
        stack.callback(sandbox.socket_path.unlink, missing_ok=True)
        listener.listen()
        listener.settimeout(0.5)
        while len(connections) < 3:
            try:
                connections.append(stack.enter_context(listener.accept()[0]))
            except TimeoutError:
                if death := sandbox.death():
                    raise MachineError(f"the stage did not start: {death.output[-500:]}") from None
                if time.monotonic() > deadline:
                    raise MachineError(
                        f"the stage did not connect within {START_TIMEOUT_S} s. "
                        "Its engine has to run on this machine's own Linux kernel"
                    ) from None
    return connections


def _orders(spec: StageSpec, sandbox: Sandbox, out: Path) -> bytes:
    scratch = sandbox.paths["scratch"]
    # Thread pools count the host's cores and ignore a quota, so they are told.
    environment = dict.fromkeys(_THREAD_VARIABLES, str(spec.limits.threads))
    # HDF5 takes a file lock even to read, which a read-only mount refuses.
    environment |= {"HOME": scratch, "TMPDIR": scratch, "HDF5_USE_FILE_LOCKING": "FALSE"}
    if sandbox.own:
        del environment["HOME"]  # it is that of the image's user, where Julia keeps its packages
    own, program = sandbox.defaults, spec.program
    environment |= {key: own.environment[key] for key in _LEFT_TO_AN_IMAGE & own.environment.keys()}
    orders: dict[str, object] = {
        "program": program if isinstance(program, str) else [*own.entrypoint, *program],
        "contained": sandbox.contained,
        "witnesses": witnesses([out, cache_folder()]),
        "memory_bytes": spec.limits.memory_bytes,
        "cwd": own.cwd or scratch,
        "environment": environment,
    }
    if spec.terminal:
        orders |= {"terminal": True, "program": program}
        environment["TERM"] = os.environ.get("TERM", "dumb")
        if sandbox.own and isinstance(program, str):  # for the script that calls the class
            environment["PYTHONPATH"] = f"{WORKER}:{own.environment.get('PYTHONPATH', '')}"
    if sandbox.own:
        folders = [sandbox.paths[name] for name, mount in spec.mounts.items() if mount.writable]
        account = {"user": own.user, "owner": sandbox.own.owner, "folders": folders}
        held = isinstance(program, str) and is_held(program)
        orders["own"] = account | {"serve": [*own.python, SERVE], "is_held": held}
    return json.dumps(orders).encode() + b"\n"
