import numpy as np
import pytest

from benchmarks.tagged import Faiss, K, Ours, TaggedSet
from nearproof import Index
from tests.index.reference import clustered, scores


def write(path, *arrays):
    path.write_bytes(b"".join(array.tobytes() for array in arrays))


def write_tags(path, matrix):
    starts, names = np.append(0, matrix.sum(1).cumsum()), matrix.nonzero()[1].astype("<i4")
    write(path, np.array([*matrix.shape, len(names)]), starts, names, np.ones(len(names), "<f4"))


@pytest.fixture
def data(tmp_path):
    base, queries = clustered(3000, 16), clustered(30, 16, seed=1)
    tags = np.random.default_rng(0).random((3000, 3)) < [0.7, 0.5, 0.04]
    asked = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 1]] * 10, bool)
    matches = (tags | ~asked[:, None]).all(2)
    truth = np.where(matches, scores(base, queries, "l2"), np.inf).argsort(1)[:, :K].astype("<i4")
    for name, values in {"base.f": base, "query.public.f": queries, "GT.public.i": truth}.items():
        write(tmp_path / f"{name}bin", np.array(values.shape, "<u4"), values)
    write_tags(tmp_path / "base.metadata.spmat", tags)
    write_tags(tmp_path / "query.metadata.public.spmat", asked)
    return TaggedSet(tmp_path)


def test_each_library_can_find_the_truth_of_a_tagged_set(data, tmp_path):
    index = Index(16, recall=0.5)
    index.add(data.base, tags=data.base_tags)
    index.save(tmp_path)
    assert data.recall(Ours(data, tmp_path, 1).search((), data.queries, np.inf)) == 1
    assert data.recall(index.search(data.queries, K)[1]) < 0.7
    peer = Faiss(data, tmp_path / "faiss.index", 2)
    assert data.recall(peer.search((300, 400), data.queries, 64)) == 1
