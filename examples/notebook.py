"""Compares two faiss indexes with ours, on arrays. Paste it into a notebook, or run it."""

import faiss
import numpy as np

from nearproof import api


class Ivf:
    def __init__(self, dim, nlist):
        self.index = faiss.index_factory(dim, f"IVF{nlist},Flat", faiss.METRIC_INNER_PRODUCT)

    def add(self, xb):
        self.index.train(xb)
        self.index.add(xb)

    def search(self, xq, k, nprobe):
        self.index.nprobe = nprobe
        products, ids = self.index.search(xq, k)
        return 1 - products, ids

    def probes(self):
        return [{"nprobe": nprobe} for nprobe in (2, 4, 8, 16)]


random = np.random.default_rng(0)
vectors = random.normal(size=(5500, 8)) @ random.normal(size=(8, 64))
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
data = {"dataset": vectors[:5000], "queries": vectors[5000:]}

for nlist in (16, 64):
    api.run("laion-task1", Ivf, settings={"nlist": nlist}, **data)
api.run("laion-task1", **data)

runs = api.load_runs("runs")  # pandas.DataFrame(runs) makes a table of them
for run in runs:
    print(run.rank, run.submission, run.status, run.recall, run.queries_per_s)
