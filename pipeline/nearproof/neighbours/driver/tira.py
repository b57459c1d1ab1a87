"""How TIRA runs an entry: one shell line, a folder with one HDF5 file, and a folder for results."""

import json
from pathlib import Path

from nearproof.data import Dataset
from nearproof.data.cache import atomic_write, cache_name, cache_path, make_once
from nearproof.data.config import CONFIG
from nearproof.data.sisap_file import write_matrices
from nearproof.data.sparse import is_sparse
from nearproof.data.vectors import Array, VectorFile
from nearproof.neighbours.judge.probes import folder_name
from nearproof.neighbours.rules import NeighbourTask
from nearproof.progress import Progress

INPUT, OUTPUT = "/tira-data/input", "/tira-data/output"
VARIABLES = {
    **dict.fromkeys(("inputDataset", "TIRA_INPUT_DATASET"), INPUT),
    **dict.fromkeys(("outputDir", "TIRA_OUTPUT_DIR"), OUTPUT),
}
DOCKERFILE_END = f"\n\nENTRYPOINT []\nENV {' '.join(map('='.join, VARIABLES.items()))}\n"
"""The line takes the place of the image's entry point."""
_QUERY_GROUPS = ("test", "otest")
"""Entries have either written into their code, whatever config.json says."""


def input_file(task: NeighbourTask, data: Dataset, progress: Progress) -> Path:
    """A copy that holds no truth, alone in a folder of the cache with its config.json."""
    name, aliases = f"{folder_name(data.label)}.h5", {}
    matrices: dict[str, VectorFile | Array] = {"train": data.base}
    # Entries choose what to do by the number that 2026 gave this sort of task.
    number = 3 if task.is_sparse else 2 if task.has_queries else 1
    config: dict[str, object] = {"task": f"task{number}", "data": "train"}
    # Entries parse gt_I with the rest, so it names where the truth would be.
    if task.has_queries:
        sparse = is_sparse(data.queries)
        group, other = _QUERY_GROUPS[::-1] if sparse else _QUERY_GROUPS
        matrices[f"{group}/queries"], aliases[f"{other}/queries"] = data.queries, f"{group}/queries"
        config |= {"queries": f"{group}/queries", "gt_I": f"{group}/knns"}
        config |= {"sparse": True} if sparse else {}
    else:
        config |= {"gt_I": ["allknn", "knns"]}
    config |= {"k": task.k, "dataset_name": data.label, "filename": name}
    folder = cache_path("tira", cache_name(data.hashes["base"], data.hashes.get("queries"), config))

    def write() -> None:
        write_matrices(folder / name, matrices, aliases, progress)
        with atomic_write(folder / CONFIG) as file:
            file.write(json.dumps(config, indent=2).encode())
        for path in (folder / name, folder / CONFIG, folder):  # the image may have any user
            path.chmod(0o755 if path == folder else 0o644)

    for path in (folder / CONFIG, folder / name):
        make_once(path, write, progress)
    return folder / name
