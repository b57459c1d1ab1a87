"""Writes samples of the current index format: `python -m tests.index.write_samples`.

Run it once for each new format version. A released version's samples never change.
"""

from pathlib import Path

import numpy as np

from nearproof import Index
from nearproof.index.storage import FORMAT_VERSION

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

if __name__ == "__main__":
    for metric, (vectors, options) in CONTENTS.items():
        index = Index(vectors.shape[1], metric, **options)
        index.add(vectors)
        index.save(SAMPLES / f"format-{FORMAT_VERSION}" / metric)
