"""The clock of all timings."""

import os
import time

_VARIABLE = "NEARPROOF_BENCH_CPU_TIME"


def use_cpu_time(wanted: bool) -> None:
    """It holds for the processes that this one starts too."""
    os.environ[_VARIABLE] = "1" if wanted else ""


def is_cpu_time() -> bool:
    return bool(os.environ.get(_VARIABLE))


def now_s() -> float:
    return time.process_time() if is_cpu_time() else time.perf_counter()
