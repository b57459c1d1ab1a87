"""The task's own data, from the Hugging Face dataset search-swe/Search-SWE."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

from nearproof.data.cache import atomic_write, cache_path, is_whole
from nearproof.data.download import download
from nearproof.kinds.multilingual.data.layout import TEXT_FOLDERS
from nearproof.kinds.multilingual.pools import Pool
from nearproof.progress import Progress

REVISION = "3635ca4269c1a1122c2da50187d0db42f3f73006"
URL = (
    f"https://huggingface.co/datasets/search-swe/Search-SWE/resolve/{REVISION}"
    "/tasks/multilingual-vector-postprocessing/"
)
LANGUAGES = ("ar", "zh", "en", "fr", "hi", "it", "ja", "pt", "ru", "es")
HELD_OUT_SIZES = {"belebele": (4880, 7170), "xquad": (1440, 5832)}  # documents, queries
REVISION_FILE = "revision.txt"
_PATH_PARTS = (
    *product(["corpus"], HELD_OUT_SIZES, ["documents.jsonl", "vectors.npy"]),
    *product(["development"], HELD_OUT_SIZES, ["queries.jsonl", "qrels.jsonl", "vectors.npy"]),
    *product(TEXT_FOLDERS, [f"{c}.{part}.npy" for c in LANGUAGES for part in ("vectors", "ids")]),
)
FILES = tuple(map("/".join, _PATH_PARTS))


def fetch(progress: Progress) -> Path:
    """Downloads what is missing of the public files, 4.2 GiB in all."""
    folder = cache_path("downloads", f"multilingual-{REVISION[:12]}")
    for name in FILES:
        download(URL + name, folder / name, progress=progress)
    if not is_whole(folder / REVISION_FILE):
        with atomic_write(folder / REVISION_FILE) as file:
            file.write(f"{REVISION}\n".encode())
    return folder


def is_official(folder: Path, held_out: Sequence[Pool]) -> bool:
    """Whether these are the official held-out queries, added to a folder that `fetch` made.

    Sizes alone would also fit another encoder's vectors of the same texts.
    """
    marker = folder / REVISION_FILE
    sizes = {pool.name: (len(pool.documents), len(pool.queries)) for pool in held_out}
    return sizes == HELD_OUT_SIZES and marker.is_file() and REVISION.encode() in marker.read_bytes()
