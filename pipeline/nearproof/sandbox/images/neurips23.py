"""What stands for `neurips23`, the image that big-ann-benchmarks' entries start from."""

import os
import re
import tempfile
from dataclasses import replace

from docker import DockerClient

from nearproof.errors import MachineError
from nearproof.locks import exclusive
from nearproof.paths import cache_folder
from nearproof.progress import Progress
from nearproof.sandbox.images.base import BASE_VARIABLE, LOCAL_BASE, ensure_base, find_image, pull
from nearproof.sandbox.images.context import fingerprint, write_archive
from nearproof.sandbox.images.log import BuildFailure, run_build
from nearproof.sandbox.images.network import build_network
from nearproof.sandbox.runner import BuildTerms

NAME, UBUNTU = "neurips23", "ubuntu:jammy"
PROGRAMS = "axel build-essential git python3-dev python3-pip wget"
# The harness's own versions. Its matplotlib has no wheel, and serves only its plots.
LIBRARIES = (
    "ansicolors==1.1.8 docker==7.1.0 h5py==3.10.0 jinja2==3.1.2 numpy==1.24.2 pandas==2.0.0 "
    "psutil==5.9.4 pyyaml==6.0 scikit-learn scipy==1.10.1"
)
# Entries install packages without an `apt-get update`, so the lists stay.
_DOCKERFILE = """\
FROM {base}
RUN apt-get update -o Acquire::Languages=none --error-on=any \\
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \\
        ca-certificates {programs}
COPY requirements/pip /pip
ENV PIP_CONFIG_FILE=/pip/pip.conf PIP_BREAK_SYSTEM_PACKAGES=1 PIP_NO_CACHE_DIR=1
RUN [ ! -f /pip/logins.sh ] || . /pip/logins.sh; \\
    pip3 install --upgrade pip && python3 -m pip install {libraries}
WORKDIR /home/app
ENTRYPOINT ["python3", "-u", "run_algorithm.py"]
"""
_FROM_IT = re.compile(rf"^([ \t]*FROM\s+(?:--\S+\s+)*){NAME}(?::latest)?(?!\S)", re.M | re.I)
_THEIRS = f"The entry was built on the engine's own image {NAME}."
_ON_DEBIAN = (
    f"The engine has no {UBUNTU}, so {NAME} was made on Debian, with Python 3.11. A step that "
    "needs Ubuntu or a wheel for Python 3.10 fails there."
)


def on_our_image(
    client: DockerClient, dockerfile: str, progress: Progress, terms: BuildTerms
) -> tuple[str, tuple[str, ...]]:
    """The Dockerfile's text as it is to be built, and notes. Ours never takes the name itself."""
    if not _FROM_IT.search(dockerfile):
        return dockerfile, ()
    if find_image(client, NAME):
        return dockerfile, (_THEIRS,)
    base = ensure_base(client, progress)
    if not (find_image(client, UBUNTU) or LOCAL_BASE in base.tags or os.environ.get(BASE_VARIABLE)):
        progress(f"Pulling {UBUNTU}", 0, None)
        pull(client, UBUNTU)
    ubuntu = find_image(client, UBUNTU)
    tag = _ensure(client, str((ubuntu or base).id), progress, replace(terms, timeout_s=None))
    return _FROM_IT.sub(rf"\g<1>{tag}", dockerfile), () if ubuntu else (_ON_DEBIAN,)


def _ensure(client: DockerClient, base_id: str, progress: Progress, terms: BuildTerms) -> str:
    network = build_network()
    text = _DOCKERFILE.format(base=base_id, programs=PROGRAMS, libraries=LIBRARIES)
    files = {"Dockerfile": text.encode(), **network.files}
    named = {name: data if isinstance(data, bytes) else b"" for name, data in files.items()}
    tag = f"nearproof-{NAME}:{fingerprint(base_id, named)}"
    with exclusive(cache_folder() / f"image-{NAME}.lock", f"Waiting for {NAME}", progress):
        if find_image(client, tag):
            return tag
        with tempfile.TemporaryFile() as context:
            write_archive(context, files)
            options = network.build_options(**network.logins)
            try:
                run_build(client, context, f"Building {NAME}", progress, terms, tag=tag, **options)
            except BuildFailure as failure:
                said = f"{failure}\n{failure.log}"
                raise MachineError(f"The image {NAME} could not be built. {said}") from None
    return tag
