import pytest

from nearproof.sandbox.engines.gpus import count_gpus


@pytest.mark.parametrize(
    ("script", "count"),
    [
        (None, 0),
        ("echo 'No devices found.'; exit 6", 0),
        (r"printf 'GPU 0: A (UUID: GPU-a)\n  MIG 1g.5gb Device 0: (UUID: b)\nGPU 1: A\n'", 2),
    ],
)
def test_only_the_gpus_that_are_listed_count(script, count, tmp_path, monkeypatch):
    if script:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}")
        (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert count_gpus() == count
