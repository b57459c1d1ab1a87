import os
from pathlib import Path

import pytest

from nearproof.sandbox.memory_file import open_memory_file


def test_it_has_no_path_and_no_child_inherits_it(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)  # as on conda-forge's Python
    with open_memory_file("queries") as file:
        file.write(b"abc")
        file.flush()
        assert os.pread(file.fileno(), 9, 0) == b"abc"
        assert Path(f"/proc/self/fd/{file.fileno()}").readlink() == Path("/memfd:queries (deleted)")
        assert not os.get_inheritable(file.fileno())


def test_the_kernels_refusal_is_raised():
    with pytest.raises(OSError, match="Invalid argument"):
        open_memory_file("x" * 300)
