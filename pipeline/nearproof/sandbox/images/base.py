"""The base image: pulled from a registry or, where none answers, made from Debian's packages."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from docker import DockerClient
from docker.errors import APIError, ImageNotFound
from docker.models.images import Image as DockerImage

from nearproof.errors import InputError, MachineError
from nearproof.progress import Progress
from nearproof.sandbox.logins import without_logins

_SUITE = "bookworm"
PULLED_BASE = f"debian:{_SUITE}-slim"
LOCAL_BASE = f"nearproof-base:{_SUITE}"
BASE_VARIABLE = "NEARPROOF_BASE_IMAGE"
MIRROR_VARIABLE = "NEARPROOF_DEBIAN_MIRROR"
# As in Debian's slim image. Some storage drivers read every file after each step of a build.
_SLIMMING = (
    'cd "$1/usr/share" && rm -rf locale/* && find doc man ! -type d ! -name copyright -delete'
)


def ensure_base(client: DockerClient, progress: Progress) -> DockerImage:
    """The image to build on. One that the engine has is used without asking any registry."""
    named = os.environ.get(BASE_VARIABLE)
    for name in [named] if named else [PULLED_BASE, LOCAL_BASE]:
        if image := find_image(client, name):
            return image

    name = named or PULLED_BASE
    progress(f"Pulling {name}", 0, None)
    refusal = pull(client, name)
    if refusal is None:
        return client.images.get(name)
    if named:
        raise MachineError(
            f"{BASE_VARIABLE} names {named}, which the engine does not have and could not "
            f"pull: {refusal}"
        )

    unpulled = f"{name} could not be pulled ({refusal})"
    progress(f"Making a base image from Debian's packages, since {unpulled}", 0, None)
    with tempfile.TemporaryDirectory(prefix="nearproof-base-") as folder:
        try:
            archive = _bootstrap(Path(folder))
        except (OSError, subprocess.CalledProcessError) as error:
            said = str(error) if isinstance(error, OSError) else error.stderr
            cause = "\n".join(said.splitlines()[-8:])
            raise MachineError(
                f"{unpulled}, and no base image could be made here:\n{cause}\n"
                f"Bring a Debian image with `docker load` and name it in {BASE_VARIABLE}, name a "
                f"package mirror in {MIRROR_VARIABLE}, or use --runner local."
            ) from error
        client.api.import_image_from_file(str(archive), *LOCAL_BASE.split(":"))
    return client.images.get(LOCAL_BASE)


def pull(client: DockerClient, name: str) -> str | None:
    """Returns the engine's words if it fails. `images.pull` drops those that come mid-stream."""
    try:
        events = client.api.pull(name, stream=True, decode=True)
        return next((str(event["error"]) for event in events if "error" in event), None)
    except APIError as error:
        return str(error.explanation)


def find_image(client: DockerClient, name: str) -> DockerImage | None:
    """The engine's image of this name, if it has one."""
    try:
        return client.images.get(name)
    except ImageNotFound:
        return None


def _bootstrap(folder: Path) -> Path:
    """Write the archive of a minimal Debian system into `folder`."""
    mirror = os.environ.get(MIRROR_VARIABLE, "").split()
    if any(without_logins(url) != url for url in mirror):
        raise InputError(
            f"{MIRROR_VARIABLE} holds a login, which every entry could read in the image. "
            "Name a mirror that needs none, or bring a Debian image with `docker load`."
        )
    tool = shutil.which("mmdebstrap") or _borrow_mmdebstrap(folder)
    archive = folder / "root.tar"
    # The hook empties apt's cache after every install, as Debian's own images do.
    clean = 'DPkg::Post-Invoke { "rm -f /var/cache/apt/archives/*.deb /var/cache/apt/*.bin"; };'
    hook = f"--customize-hook=echo '{clean}' > \"$1/etc/apt/apt.conf.d/clean\" && {_SLIMMING}"
    _run(folder, tool, "--variant=apt", "--dpkgopt=force-unsafe-io", hook, _SUITE, archive, *mirror)
    return archive


def _borrow_mmdebstrap(folder: Path) -> Path:
    """Unpack the tool's package into `folder`, leaving the system and apt's own state alone."""
    (folder / "lists/partial").mkdir(parents=True)
    apt = ("apt-get", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}")
    # An unrelated source of the user's may fail to update. The download tells whether that matters.
    _run(folder, *apt, "update", check=False)
    _run(folder, *apt, "download", "mmdebstrap")
    _run(folder, "dpkg-deb", "--extract", *folder.glob("mmdebstrap_*.deb"), "tool")
    return folder / "tool/usr/bin/mmdebstrap"


def _run(folder: Path, *command: str | Path, check: bool = True) -> None:
    subprocess.run(
        command, cwd=folder, check=check, capture_output=True, text=True, errors="replace"
    )
