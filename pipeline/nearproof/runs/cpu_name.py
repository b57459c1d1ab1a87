"""The name that tells one model of CPU from another."""

import platform
import re

_ARM_CORES = {
    ("0x41", "0xd08"): "Cortex-A72",
    ("0x41", "0xd0b"): "Cortex-A76",
    ("0x41", "0xd0c"): "Neoverse-N1",
    ("0x41", "0xd40"): "Neoverse-V1",
    ("0x41", "0xd49"): "Neoverse-N2",
    ("0x41", "0xd4f"): "Neoverse-V2",
}


def cpu_name(cpuinfo: str) -> str:
    """From the text of /proc/cpuinfo.

    On Arm that has no `model name`, or one that all cores share. It numbers each core's maker and
    design instead, and one chip may mix designs.
    """

    def values(key: str) -> list[str]:
        return re.findall(rf"^{key}\s*: (.+)", cpuinfo, re.MULTILINE)

    cores = sorted(set(zip(values("CPU implementer"), values("CPU part"), strict=False)))
    names = [_ARM_CORES.get(core, "implementer {} part {}".format(*core)) for core in cores]
    return f"Arm {' + '.join(names)}" if names else [*values("model name"), platform.machine()][0]
