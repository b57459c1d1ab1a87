"""Writes samples of the current index format: `python -m tests.index.write_samples`.

Run it once for each new format version. A released version's samples never change.
"""

import pickle
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

from nearproof import Index
from nearproof.index.container import FORMAT_VERSION

SAMPLES = Path(__file__).parent / "samples"


def sample_vectors(rows, dim):
    """From arithmetic alone, since a random generator's stream may change between releases."""
    numbers = np.arange(rows * dim, dtype=np.int64).reshape(rows, dim) + 1000
    return (numbers**3 % 1_000_003 % 201 - 100).astype(np.int8)


# The first keeps its vectors and has tuned searches. The second has codes only, with tails.
CONTENTS = {
    "l2": (sample_vectors(1000, 6), {}),
    "ip": (sample_vectors(130, 72), {"originals": False, "recall": 0.5}),
}
# From format 2 on, an index that left its vectors in their file. From 3 on, one with a frame.
FILED = sample_vectors(40, 72) / np.float32(7)
MOVED = 1e-20 * (sample_vectors(200, 3) / 7 + [1e9, 0, 0])
# From 4 on, one with own ids and tags, of which rows were removed and replaced.
CHANGED = sample_vectors(1400, 6)
CHANGED_IDS = 10**12 - 3 * np.arange(1400)
CHANGED_TAGS = [[row % 3, 3 + row % 50] for row in range(1400)]
REMOVED = slice(100, 300)


def changed_index():
    index = Index(6)
    index.add(CHANGED[::-1][:1100], CHANGED_IDS[:1100], CHANGED_TAGS[:1100])
    for part in map(slice, range(0, 1400, 350), range(350, 1401, 350)):
        index.add(CHANGED[part], CHANGED_IDS[part], CHANGED_TAGS[part])
    index.remove(CHANGED_IDS[REMOVED])
    index.add(CHANGED[:5], CHANGED_IDS[:5], CHANGED_TAGS[:5])
    return index


def filed_index():
    """It names its file relative to the working directory, so that it opens on any machine."""
    np.save("vectors.npy", FILED)
    vectors = np.load("vectors.npy", mmap_mode="r")
    vectors.filename = "vectors.npy"
    index = Index(72, originals="auto", recall=0.8)
    index.add(vectors)
    return index


if __name__ == "__main__":
    folder = SAMPLES.resolve() / f"format-{FORMAT_VERSION}"
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        filed_index().save(folder / "filed")
        (folder / "filed.pickle").write_bytes(pickle.dumps(filed_index()))
    changed_index().save(folder / "changed")
    index = Index(3)
    index.add(MOVED)
    index.save(folder / "moved")
    for metric, (vectors, options) in CONTENTS.items():
        index = Index(vectors.shape[1], metric, **options)
        index.add(vectors)
        index.save(folder / metric)
