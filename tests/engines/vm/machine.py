"""A virtual machine under QEMU, reached through SSH. It can reach nothing itself."""

import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

BOOT_TIMEOUT_S = 900
SFTP_SERVER = "/usr/lib/openssh/sftp-server"


class Machine:
    def __init__(self, folder: Path, port: int) -> None:
        self._options = [
            *("-F", "none", "-p", str(port), "-i", str(folder / "key")),
            *("-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-oBatchMode=yes"),
            *("-oLogLevel=error", "-oConnectTimeout=60"),
        ]

    def ssh(self, user: str, *options: str) -> list[str]:
        return ["ssh", *self._options, *options, f"{user}@127.0.0.1"]

    def run(self, user: str, script: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        command = [*self.ssh(user), "bash -es 2>&1"]
        done = subprocess.run(command, input=script, stdout=subprocess.PIPE, text=True)
        assert not (check and done.returncode), done.stdout
        return done


@contextmanager
def boot(folder: Path):
    """Whatever it writes is gone afterwards."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    disks = [f"file={name},format=raw,if=virtio,snapshot=on" for name in ("disk", "swap")]
    command = [
        *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-serial", "file:console.log"),
        # Emulated, so that it runs anywhere. Without AVX, because that is slow to emulate.
        *("-accel", "tcg,thread=multi", "-cpu", "Nehalem", "-smp", "2", "-m", "4096"),
        *("-kernel", "kernel", "-initrd", "initrd"),
        *("-append", "root=/dev/vda rw console=ttyS0 mitigations=off quiet"),
        *(word for disk in disks for word in ("-drive", disk)),
        *("-nic", f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"),
    ]
    with subprocess.Popen(command, cwd=folder) as qemu:
        try:
            machine, deadline = Machine(folder, port), time.monotonic() + BOOT_TIMEOUT_S
            while machine.run("tester", "true", check=False).returncode:
                assert qemu.poll() is None and time.monotonic() < deadline, "it did not boot"
                time.sleep(5)
            yield machine
        finally:
            qemu.kill()
