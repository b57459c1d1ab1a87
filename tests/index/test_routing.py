import numpy as np
import pytest

from nearproof import Index
from nearproof.errors import InputError
from nearproof.index.kernels import choose_kernel
from nearproof.index.projection import Projection, code_axes
from nearproof.index.routing import train_routing
from nearproof.index.workers import start_workers
from nearproof.progress import silent
from tests.index.reference import built


@pytest.mark.parametrize("count", [1, 12, 38, 100, 700, 2500])
def test_the_ranked_lists_are_the_nearest_of_many(count):
    rng = np.random.default_rng(0)
    rows, kernel = rng.standard_normal((5000, 16), np.float32), choose_kernel()
    axes = code_axes(np.eye(16, dtype=np.float32), 16, 0, kernel, rng)
    projection = Projection(16, np.zeros(16, np.float32), 0.0, axes, 16, 1.0)
    heads = projection.heads(rows, range(5000), kernel)
    with start_workers(kernel, 1, silent) as workers:
        routing = train_routing(heads, 7, 2500, workers, rng, rounds=1)

    def ranked(count):
        found = np.empty((20, count), np.uint32), np.empty((20, count), np.float32)
        with projection.reading(rows[:20], range(20), kernel) as raw:
            raw.rank(routing, routing.widths(7, count), *found)
        return found

    lists, squared = ranked(count)
    true = ((heads[:20, None] - routing.centroids) ** 2).sum(2)
    assert all(len(set(row)) == count for row in lists)
    np.testing.assert_allclose(squared, np.take_along_axis(true, lists, 1), atol=0.6)
    np.testing.assert_allclose(squared, np.sort(true)[:, :count], atol=0.6)
    np.testing.assert_array_equal(lists, ranked(2500)[0][:, :count])


def test_a_file_that_lists_a_group_twice_is_refused(tmp_path):
    index = built(np.random.default_rng(0).random((900, 8)))
    index._ready().built.codes.routing.levels[0].ids[0, :2] = 0
    index.save(tmp_path)
    with pytest.raises(InputError, match="a centroid twice"):
        Index.load(tmp_path)


def test_lists_that_follow_each_other_lie_near_each_other():
    rng = np.random.default_rng(0)
    heads = (rng.standard_normal((8000, 3)) @ rng.standard_normal((3, 16))).astype(np.float32)
    with start_workers(choose_kernel(), 1, silent) as workers:
        centroids = train_routing(heads, 20, 400, workers, rng).centroids

    def mean_step(points):
        return np.linalg.norm(np.diff(points, axis=0), axis=1).mean()

    assert mean_step(centroids) < 0.5 * mean_step(rng.permutation(centroids))
