"""Adds to our Dockerfile the steps that compile a Python submission's own code."""

import io
import json
import tarfile
from pathlib import Path

from nearproof.sandbox.images.context import read_sources
from nearproof.spec.own_code import OwnCode, local_path

COMPILED_FOLDER = "/opt/submission"
FAILED_COMMAND_STATUS = 67

_ARCHIVE = "requirements/own-code.tar"
_TOOLCHAIN_STAGE = "FROM toolchain AS submission\n"
_FINAL_STAGE = "FROM plain AS with-requirements\n"
# Debian 12's `cargo` is too old for most crates, and its `cargo-web` is kept current.
# The cached layer's package lists may name versions that the mirror has since dropped.
_RUST = (
    "RUN export DEBIAN_FRONTEND=noninteractive; "
    "apt-get update -o Acquire::Languages=none --error-on=any "
    "&& { apt-get install --yes --no-install-recommends cargo-web "
    "|| apt-get install --yes --no-install-recommends cargo; }\n"
)
_SETTINGS = "[ ! -f /pip/cert.pem ] || export CARGO_HTTP_CAINFO=/pip/cert.pem"
# The stages take on /opt/venv only if its requirements.txt is not empty.
_INSTALL = f"""{_SETTINGS}
printf '%s\\n' '# own code' "$@" | tee /opt/venv/requirements.txt > .requirements.txt
[ $# = 0 ] || pip --python /opt/venv/bin/python install --requirement .requirements.txt \\
    || {{ pip download --quiet --no-deps --dest /tmp/control threadpoolctl && exit 65; exit 1; }}
rm .requirements.txt && chmod -R a+rX ."""
_RUN = f"""{_SETTINGS}
PATH=/opt/venv/bin:$PATH PIP_PYTHON=/opt/venv/bin/python "$@" || exit {FAILED_COMMAND_STATUS}
chmod -R a+rX ."""
_COMPILED_MAGIC = (b"\x7fELF", b"!<ar")
_SOURCE_TIME = 10**9  # a wheel cannot hold a file from before 1980


def sources_with(code: OwnCode, copy_from: str | None = None) -> dict[str, bytes]:
    """As `read_sources`. With `copy_from`, the caller puts the code there in the build context."""
    code.check()
    sources = read_sources(_from_the_index(code))
    if not copy_from:
        sources[_ARCHIVE] = _archive(code)
    steps = [
        f"COPY {copy_from} {COMPILED_FOLDER}" if copy_from else f"ADD {_ARCHIVE} {COMPILED_FOLDER}",
        f"WORKDIR {COMPILED_FOLDER}",
        # As arguments in JSON, the submission's words stay words.
        f"RUN {json.dumps(['sh', '-c', _INSTALL, 'install', *code.requirements])}",
        *(
            [f"RUN {json.dumps(['sh', '-c', _RUN, 'build', *code.command])}"]
            if code.command
            else []
        ),
        "",
        f"{_FINAL_STAGE}COPY --from=submission {COMPILED_FOLDER} {COMPILED_FOLDER}\n",
    ]
    text = sources["Dockerfile"].decode()
    if any(code.folder.rglob("Cargo.toml")):
        text = text.replace(_TOOLCHAIN_STAGE, _TOOLCHAIN_STAGE + _RUST)
    return sources | {"Dockerfile": text.replace(_FINAL_STAGE, "\n".join(steps)).encode()}


def _from_the_index(code: OwnCode) -> list[str]:
    """These are installed first, so that an edit to the code does not install them again."""
    local = [line.strip() for line in code.requirements if local_path(line) is not None]
    if any(line.startswith("-") and not line.startswith(("-e", "--editable")) for line in local):
        return []  # a file of constraints, or a folder of wheels, bears on all the others
    return [line for line in code.requirements if local_path(line) is None]


def _archive(code: OwnCode) -> bytes:
    """The same bytes for the same files, whatever their times and the caller's umask."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for path in sorted(code.folder.rglob("*")):
            name = path.relative_to(code.folder).as_posix()
            if name in code.unneeded:
                continue
            found = archive.gettarinfo(path, name)
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.size = found.type, found.linkname, found.size
            member.mode = 0o755 if found.mode & 0o100 else 0o644
            # What the host has compiled is older than any source, so `make` compiles it again.
            member.mtime = _SOURCE_TIME - 60 * (member.isfile() and _is_compiled(path))
            archive.addfile(member, io.BytesIO(path.read_bytes()) if member.isfile() else None)
    return content.getvalue()


def _is_compiled(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in _COMPILED_MAGIC
