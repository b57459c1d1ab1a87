"""Compiles the C++ checks beside this file, and runs them under sanitizers and on emulators."""

import os
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from nearproof.index import supported_kernels

HERE = Path(__file__).parent
NATIVE = HERE.parents[1] / "pipeline" / "native"

FLAGS = ("-std=c++20", "-O1", "-ffp-contract=off", "-Wno-psabi", "-pthread", f"-I{NATIVE}")
AVX2 = ("-mavx2", "-mf16c", "-mpopcnt")
AVX512 = (*AVX2, "-mavx512bw", "-mavx512dq", "-mavx512vl")
VNNI = (*AVX512, "-mavx512vnni")
AMX = (*VNNI, "-mamx-tile", "-mamx-int8", "-include", NATIVE / "kernels" / "vnni.cpp")
# Only the kernels that really run are optimized. The rest takes longer to compile than to run.
QUICKLY = "-O0"
STAND_IN = (*AVX2, QUICKLY, "-include", HERE / "software_stand_in.h")
RUNNABLE = supported_kernels()
KERNELS = {
    "portable": (NATIVE / "kernels" / "portable.cpp",),
    "avx2": (NATIVE / "kernels" / "avx2.cpp", *AVX2),
    "avx512": (NATIVE / "kernels" / "avx512.cpp", *AVX512),
    "avx512-vnni": (NATIVE / "kernels" / "vnni.cpp", *VNNI),
    "amx": (NATIVE / "kernels" / "amx.cpp", *AMX),
    "amx stand-in": (NATIVE / "kernels" / "amx.cpp", *STAND_IN),
    "neon": (NATIVE / "kernels" / "neon.cpp", "-march=armv8.2-a+dotprod"),
}
# As one translation unit, the engine compiles in a fraction of the time.
ENGINE = [f"-include{path}" for path in sorted(NATIVE.glob("*.cpp"))]
KERNEL_CHECKS = (HERE / "kernel_checks.cpp", QUICKLY)
SEARCH_CHECKS = (HERE / "search_checks.cpp", QUICKLY, *ENGINE)


@dataclass(frozen=True)
class Toolchain:
    compiler: tuple[str, ...]
    launcher: tuple[str, ...] = ()
    also_needs: tuple[str, ...] = ()


ASAN_AND_UBSAN = Toolchain(("g++", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"))
# TSan cannot lay out its memory under the address randomization of recent kernels.
TSAN = Toolchain(("g++", "-fsanitize=thread"), ("setarch", platform.machine(), "-R"))
ARM = Toolchain(("aarch64-linux-gnu-g++", "-static"), ("qemu-aarch64", "-cpu", "max"))
BOCHS = Toolchain(("g++", "-static"), (sys.executable, str(HERE / "bochs.py")), ("bochs",))


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def output_of(tmp_path_factory):
    @cache
    def compiled(toolchain, source):
        target = tmp_path_factory.mktemp("object") / "unit.o"
        run(*toolchain.compiler, *FLAGS, "-c", *source, "-o", target)
        return target

    def build_and_run(toolchain, checks, kernel):
        for tool in toolchain.compiler[:1] + toolchain.launcher[:1] + toolchain.also_needs:
            if not shutil.which(tool):
                (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"no {tool}")
        program = tmp_path_factory.mktemp("program") / "checks"
        objects = compiled(toolchain, checks), compiled(toolchain, KERNELS[kernel])
        run(*toolchain.compiler, *FLAGS, *objects, "-o", program)
        return run(*toolchain.launcher, program, kernel.split()[0])

    return build_and_run


@pytest.mark.parametrize("kernel", RUNNABLE)
def test_a_kernel_agrees_with_plain_loops_under_asan_and_ubsan(output_of, kernel):
    assert output_of(ASAN_AND_UBSAN, KERNEL_CHECKS, kernel) == "passed\n"


@pytest.mark.skipif("avx2" not in RUNNABLE, reason="the stand-in runs on AVX2")
def test_the_amx_kernel_agrees_with_plain_loops_on_a_software_stand_in(output_of):
    """It is of use beside real tiles too, because a sanitizer does not see what they read."""
    assert output_of(ASAN_AND_UBSAN, KERNEL_CHECKS, "amx stand-in") == "passed\n"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a compiler for x86-64")
@pytest.mark.parametrize("kernel", sorted({"avx512", "avx512-vnni"} - set(RUNNABLE)))
def test_a_kernel_that_this_cpu_lacks_agrees_with_plain_loops_on_bochs(output_of, kernel):
    assert output_of(BOCHS, (HERE / "kernel_checks.cpp",), kernel) == "passed\n"


def test_the_neon_kernel_agrees_with_plain_loops_on_emulated_arm(output_of):
    assert output_of(ARM, KERNEL_CHECKS, "neon") == "passed\n"


@pytest.mark.parametrize(
    ("toolchain", "kernel"),
    [(ASAN_AND_UBSAN, RUNNABLE[-1]), (TSAN, RUNNABLE[-1]), (ARM, "neon")],
    ids=["asan-and-ubsan", "tsan", "emulated-arm"],
)
def test_a_search_is_exact_and_the_same_on_any_number_of_threads(output_of, toolchain, kernel):
    assert output_of(toolchain, SEARCH_CHECKS, kernel) == "passed\n"
