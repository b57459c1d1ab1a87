import numpy as np

from nearproof.index.kernels import choose_kernel
from nearproof.index.routing import train_routing
from nearproof.index.workers import start_workers
from nearproof.progress import silent


def test_lists_that_follow_each_other_lie_near_each_other():
    rng = np.random.default_rng(0)
    heads = (rng.standard_normal((8000, 3)) @ rng.standard_normal((3, 16))).astype(np.float32)
    with start_workers(choose_kernel(), 1, silent) as workers:
        centroids = train_routing(heads, 20, 400, workers, rng).centroids

    def mean_step(points):
        return np.linalg.norm(np.diff(points, axis=0), axis=1).mean()

    assert mean_step(centroids) < 0.5 * mean_step(rng.permutation(centroids))
