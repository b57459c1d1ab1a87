"""`init`: a small challenge that can be judged and published as it is."""

import io
from datetime import timedelta
from pathlib import Path
from string import Template

import numpy as np

from nearproof.errors import InputError
from nearproof.paths import is_taken
from nearproof.tools.challenge.folder import CHALLENGE_FILE, PRIVATE, RULES_FILE, TEAMS, now

_TEMPLATES = {
    CHALLENGE_FILE: "challenge.yaml.in",
    RULES_FILE: "rules.md.in",
    "tasks/nearest.yaml": "task.yaml.in",
    f"{TEAMS}/baseline/team.yaml": "team.yaml.in",
    ".gitignore": "gitignore.in",
}
_ROWS, _QUERIES, _DIM, _CLUSTERS = 20_000, 1000, 32, 100


def write_example(folder: Path) -> list[Path]:
    """Returns the files written. If one is in the way, none is."""
    deadline = f"{now() + timedelta(days=30):%Y-%m-%d}T23:59:59Z"
    files = {
        name: Template(Path(__file__).with_name(template).read_text("utf-8"))
        .substitute(deadline=deadline)
        .encode()
        for name, template in _TEMPLATES.items()
    }
    # Before the queries, so that git never sees them.
    files |= {f"{PRIVATE}/.gitignore": b"*\n", ".gitattributes": b"* -text\n", **_data()}
    for top in {Path(name).parts[0] for name in files}:
        if is_taken(path := folder / top) or path.is_symlink() or (top in files and path.exists()):
            raise InputError(f"{path} is in the way, so nothing was written: give another folder")
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("xb") as file:
            file.write(content)
    return [folder / name for name in files]


def _data() -> dict[str, bytes]:
    centres = np.random.default_rng().normal(size=(_CLUSTERS, _DIM))

    def draw(rows: int) -> bytes:
        random = np.random.default_rng()  # from the system, so the public files tell nothing of it
        vectors = random.choice(centres, rows) + random.normal(size=(rows, _DIM))
        np.save(content := io.BytesIO(), vectors.astype(np.float32))
        return content.getvalue()

    names = "data/base.npy", "data/queries.npy", f"{PRIVATE}/queries.npy"
    return dict(zip(names, map(draw, (_ROWS, _QUERIES, _QUERIES)), strict=True))
