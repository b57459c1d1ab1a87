"""The checks of isolation can fail."""

import subprocess
import sys

import pytest

from nearproof.sandbox.guest.isolation import hides, witnesses

NAMESPACES = ["unshare", "--user", "--map-root-user", "--mount", "--net"]


def inside(script, expression):
    code = f"from nearproof.sandbox.guest.isolation import *; print({expression})"
    if subprocess.run([*NAMESPACES, "true"]).returncode:
        pytest.skip("this user cannot make namespaces")
    command = [*NAMESPACES, "sh", "-ec", f'{script}; "$0" -c "$1"', sys.executable, code]
    return subprocess.check_output(command, text=True).strip()


def test_the_hosts_own_view_hides_nothing(tmp_path):
    assert not hides(witnesses([tmp_path]))
    assert not hides([])


@pytest.mark.parametrize(("shown", "hidden"), [("host", "False"), ("host/run/logs", "True")])
def test_a_folder_is_found_under_another_name(tmp_path, shown, hidden):
    for folder in ("host/run/logs", "else where"):
        (tmp_path / folder).mkdir(parents=True)
    script = f"cd {tmp_path}; mount --bind {shown} 'else where'; mount -t tmpfs none host"
    assert inside(script, f"hides({witnesses([tmp_path / 'host/run'])})") == hidden


def test_a_network_is_found_without_sys():
    assert inside("mount -t tmpfs none /sys", "has_no_network()") == "True"
    flags = "fcntl.ioctl = lambda *_: bytes(16) + b'\\1' + bytes(23)"
    assert inside("mount -t tmpfs none /sys", f"exec({flags!r}) or has_no_network()") == "False"
