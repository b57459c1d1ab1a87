import platform

import pytest

from nearproof.runs.cpu_name import cpu_name


def arm(maker, part):
    return f"processor\t: 0\nCPU implementer\t: {maker}\nCPU variant\t: 0x1\nCPU part\t: {part}\n\n"


@pytest.mark.parametrize(
    ("cpuinfo", "name"),
    [
        ("model\t\t: 17\nmodel name\t: AMD EPYC 9R14\n\n" * 2, "AMD EPYC 9R14"),
        (arm("0x41", "0xd0c") * 4, "Arm Neoverse-N1"),
        ("model name\t: ARMv8 Processor rev 1 (v8l)\n" + arm("0x41", "0xd40"), "Arm Neoverse-V1"),
        (arm("0xc0", "0xac3"), "Arm implementer 0xc0 part 0xac3"),
        (
            arm("0x41", "0xd0b") + arm("0x41", "0xd05") * 2,
            "Arm implementer 0x41 part 0xd05 + Cortex-A76",
        ),
        ("", platform.machine()),
    ],
)
def test_unlike_cpus_have_unlike_names(cpuinfo, name):
    assert cpu_name(cpuinfo) == name
