"""The search entry of the reference runs. It needs only numpy, so no tuning of ours moves it."""

import numpy as np


class Leading:
    """Ranks by the first `dims` coordinates alone."""

    def __init__(self, dim):
        self.dim = dim

    def add(self, xb):
        self.xb = np.asarray(xb, np.float64)

    def probes(self):
        return [{"dims": self.dim * share // 4} for share in (4, 3, 2, 1)]

    def search(self, xq, k, dims):
        xb, xq = self.xb[:, :dims], np.asarray(xq[:, :dims], np.float64)
        squares = (xq**2).sum(1)[:, None] - 2 * xq @ xb.T + (xb**2).sum(1)
        ids = np.argsort(squares, axis=1, kind="stable")[:, :k]
        # For unit vectors, half the squared distance is 1 - dot.
        return np.take_along_axis(squares, ids, axis=1) / 2, ids

    def save(self, folder):
        np.save(folder / "xb.npy", self.xb.astype(np.float16))

    @classmethod
    def load(cls, folder, xb):
        stored = np.load(folder / "xb.npy")
        index = cls(stored.shape[1])
        index.add(stored)
        return index
