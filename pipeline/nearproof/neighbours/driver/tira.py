"""How TIRA runs an entry: one shell line, a folder with one HDF5 file, and a folder for results."""

import json
from pathlib import Path

from nearproof.data import Dataset
from nearproof.data.cache import atomic_write, cache_name, cache_path
from nearproof.data.config import CONFIG
from nearproof.data.sisap_file import write_matrices
from nearproof.neighbours.driver.official import LAYOUT, made, official_arrays
from nearproof.neighbours.judge.probes import folder_name
from nearproof.neighbours.rules import NeighbourTask
from nearproof.progress import Progress

INPUT, OUTPUT = "/tira-data/input", "/tira-data/output"
VARIABLES = {
    **dict.fromkeys(("inputDataset", "TIRA_INPUT_DATASET"), INPUT),
    **dict.fromkeys(("outputDir", "TIRA_OUTPUT_DIR"), OUTPUT),
}
DOCKERFILE_END = f"""

ENTRYPOINT ["sh", "-c"]
ENV {" ".join(map("=".join, VARIABLES.items()))}
"""
"""A shell for the line. The classic builder would never find an empty entry point in its cache."""


def input_file(task: NeighbourTask, data: Dataset, progress: Progress) -> Path:
    """A copy that holds no truth, alone in a folder of the cache with its config.json."""
    name = f"{folder_name(data.label)}.h5"
    # Entries choose what to do by the number that 2026 gave this sort of task.
    number = 3 if task.workload.is_sparse else 2 if task.has_queries else 1
    config: dict[str, object] = {"task": f"task{number}", "data": "train"}
    if task.has_queries:
        group = "otest" if task.workload.is_sparse else "test"
        config |= {"queries": f"{group}/queries", "gt_I": f"{group}/knns"}
        config |= {"sparse": True} if task.workload.is_sparse else {}
    else:
        config |= {"gt_I": ["allknn", "knns"]}
    config |= {"k": task.k, "dataset_name": data.label, "filename": name}
    hashes = data.hashes["base"], data.hashes.get("queries")
    folder = cache_path("tira", cache_name(LAYOUT, hashes, config))

    def write_config() -> None:
        with atomic_write(folder / CONFIG) as file:
            file.write(json.dumps(config, indent=2).encode())

    def write_data() -> None:
        matrices, blanks = official_arrays(task, data)
        write_matrices(folder / name, matrices, None, progress, blanks)

    made(folder / CONFIG, write_config, progress)
    return made(folder / name, write_data, progress)
