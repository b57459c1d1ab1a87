import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from nearproof.data import VectorFile
from nearproof.data.exact import exact_neighbours

KINDS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "full of ties": lambda rng, shape: rng.integers(0, 2, shape),
    "all the same": lambda rng, shape: np.ones(shape),
    "far from the origin": lambda rng, shape: 10_000 + rng.normal(size=shape),
    "of many lengths": lambda rng, shape: (
        rng.normal(size=shape) * rng.lognormal(0, 3, (shape[0], 1))
    ),
}


def stored(path, rows):
    rows.tofile(path)
    return VectorFile(path, 0, *rows.shape, rows.dtype.name, rows.strides[0])


@pytest.mark.parametrize("memory_bytes", [200_000, 2_000_000, 1 << 30])
@pytest.mark.parametrize("metric", ["l2", "ip"])
@pytest.mark.parametrize("kind", KINDS)
def test_neighbours_are_exact_with_ties_to_the_lower_id(tmp_path, kind, metric, memory_bytes):
    points = np.float32(KINDS[kind](np.random.default_rng(1), (700, 7)))
    base, queries = points[:400], points[400:]
    table = cdist(queries, base) if metric == "l2" else 1 - np.float64(queries) @ np.float64(base).T
    ids, distances = exact_neighbours(
        stored(tmp_path / "base", base), queries, 12, metric, memory_bytes=memory_bytes
    )
    np.testing.assert_array_equal(ids, np.argsort(table, axis=1, kind="stable")[:, :12])
    np.testing.assert_allclose(distances, np.sort(table, axis=1)[:, :12], rtol=1e-9)


@pytest.mark.parametrize(("kind", "rows"), [("normal", 60_000), ("all the same", 1_500)])
def test_working_memory_stays_under_the_cap(tmp_path, kind, rows):
    points = np.float32(KINDS[kind](np.random.default_rng(2), (rows, 64)))
    base = stored(tmp_path / "base", points)
    tracemalloc.start()
    exact_neighbours(base, points[:300], 10, "l2", memory_bytes=8 << 20)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 << 20


def test_rows_beyond_4_gib_are_found(tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.seek(5_000_000 * 1024)
        file.write(np.full(512, 3, np.float16).tobytes())
    base = VectorFile(tmp_path / "sparse", 0, 5_000_001, 512, "float16", 1024)
    assert base.take(np.int32([5_000_000, 7])).sum(axis=1).tolist() == [1536, 0]
    assert base.block(4_999_999, 10**9).sum(axis=1).tolist() == [0, 1536]
