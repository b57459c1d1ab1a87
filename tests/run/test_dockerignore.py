"""The patterns of an entry's .dockerignore."""

from pathlib import Path

import pytest

from nearproof.errors import InputError
from nearproof.runs.dockerignore import dockerignored
from nearproof.runs.snapshot import hidden_paths, snapshot


@pytest.mark.parametrize(
    ("text", "ignored", "kept"),
    [
        ("data/", "data data/a/b.h5", "src/data data2 DATA"),
        ("\ufeff/data\r\n\r\n./a/../out \r\n", "data/x out", "a"),
        ("# a\n*.h5\n.", "a.h5 b.h5/c", "a/b.h5 axh5"),
        ("**/*.o\nbuild/**", "a.o a/b/c.o build/x/y", "a.os build"),
        ("src/**.o\n**.so", "src/a/.o a/b.so", "src/a.o"),
        ("a/**/z", "a/z a/b/c/z/f", "a/bz"),
        ("f?[0-2][^a]\n\\*\nc++", "fx1b * c++", "f/1b fx3b fx1a other cc"),
        ("*\n!src\nsrc/*.tmp", "data/x src/a.tmp", "src/a.c Dockerfile"),
        ("data\n! data/*.json", "data/a.h5", "data/config.json"),
    ],
)
def test_patterns_mean_what_they_mean_to_docker(tmp_path, text, ignored, kept):
    (tmp_path / ".dockerignore").write_text(text)
    is_ignored = dockerignored(tmp_path, kept=["./Dockerfile"])
    names = [*ignored.split(), *kept.split()]
    assert [name for name in names if is_ignored(Path(name))] == ignored.split()


def test_the_target_of_a_linked_dockerfile_is_kept(tmp_path):
    (tmp_path / ".dockerignore").write_text("docker")
    (tmp_path / "Dockerfile").symlink_to("docker/Dockerfile")
    is_ignored = dockerignored(tmp_path, kept=["Dockerfile"])
    assert is_ignored(Path("docker/other"))
    assert not is_ignored(Path("docker/Dockerfile"))


def test_a_list_that_is_huge_or_lies_outside_is_not_read(tmp_path):
    (tmp_path / ".dockerignore").write_text("a\n" * 40_000)
    with pytest.raises(InputError, match="larger than 64 KiB"):
        dockerignored(tmp_path, kept=[])
    (tmp_path / "entry").mkdir()
    (tmp_path / "entry" / ".dockerignore").symlink_to("../.dockerignore")
    with pytest.raises(InputError, match="leads out of the submission"):
        dockerignored(tmp_path / "entry", kept=[])


def test_a_broken_pattern_is_named(tmp_path):
    (tmp_path / ".dockerignore").write_text("data\na[\n")
    with pytest.raises(InputError, match=r"the line 'a\['"):
        dockerignored(tmp_path, kept=[])


def test_the_copy_has_the_hidden_settings_of_a_build_and_no_logins(tmp_path):
    kept = {".cargo/config.toml", "a/.cargo/config", ".python-version"}
    hidden = {".cargo/credentials.toml", ".env"}
    for name in kept | hidden:
        (tmp_path / "entry" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "entry" / name).touch()
    snapshot(tmp_path / "entry", copy := tmp_path / "copy", [])
    assert {str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file()} == kept
    assert set(hidden_paths(tmp_path / "entry")) == hidden
