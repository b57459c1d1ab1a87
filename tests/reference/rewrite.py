"""Writes the reference runs and their data anew: `make reference-runs`.

The data is stored, not generated where it is used, so that its hashes hold on every CPU.
"""

import json
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from nearproof.entries import multilingual as entry
from nearproof.kinds.multilingual.data.layout import write_pools
from nearproof.kinds.multilingual.pools import Pool, Vectors
from nearproof.runs.folder import SUBMITTED
from nearproof.runs.job import Request, execute
from nearproof.runs.record import RUN_FILE
from nearproof.sandbox.engines.local import LocalRunner

HERE = Path(__file__).resolve().parent
DATA, RUNS = HERE / "data", HERE / "records"
DIM = 16
LANGUAGES = np.array(["en", "fr", "ja"])
PASSAGES = 40


def write_search_data(random):
    vectors = random.normal(size=(1200, DIM)) * 0.8 ** np.arange(DIM)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    np.save(DATA / "base.npy", vectors[:1000].astype(np.float16))
    np.save(DATA / "queries.npy", vectors[1000:].astype(np.float16))


def write_multilingual_data(random):
    """Translations differ by a shift and along noisy directions. Returns the development pool."""
    meanings = random.normal(size=(PASSAGES, DIM))
    shifts, noise = random.normal(size=(len(LANGUAGES), DIM)), 0.4 * random.normal(size=(4, DIM))
    passage, language = np.divmod(np.arange(PASSAGES * len(LANGUAGES)), len(LANGUAGES))

    def encode(blur):
        values = (
            meanings[passage] + shifts[language] + random.normal(size=(len(passage), 4)) @ noise
        )
        values += blur * random.normal(size=values.shape)
        return Vectors(values.astype(np.float32), LANGUAGES[language])

    relevant = np.arange(len(passage)).reshape(PASSAGES, -1)[passage]
    pool, public = Pool("news", encode(0.2), encode(0.6), relevant), passage < PASSAGES // 2
    write_pools(DATA / "multilingual", [pool.only(public)], "development")
    write_pools(DATA / "multilingual", [pool.only(~public)], "heldout")
    return pool.only(public)


def store(request):
    """Keeps the record and the submission, and nothing that tells of this machine."""
    job, folder = execute(request, LocalRunner()), RUNS / request.task
    assert job.record.status == "ok", job.record.reason
    shutil.copytree(job.out / SUBMITTED, folder / SUBMITTED)
    record = job.record.model_dump(mode="json")
    sources = record["data"]["source"]
    sources |= {option: os.path.relpath(path, folder) for option, path in sources.items() if path}
    record["submission"]["source"] = SUBMITTED
    record["machine"] |= {"cpu": "unspecified"}
    del record["machine"]["versions"]["linux"]
    (folder / RUN_FILE).write_text(json.dumps(record, indent=1) + "\n")


def main():
    for folder in (DATA, RUNS):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    random = np.random.default_rng(0)
    write_search_data(random)
    development = write_multilingual_data(random)
    with TemporaryDirectory() as scratch:
        data = str(DATA / "base.npy"), str(DATA / "queries.npy")
        for task in ("sift1m", "laion-task1", "laion-task2", "laion-task3"):
            store(Request(task, Path(scratch, task), *data, submission=HERE / "leading.py"))
        frozen = Path(scratch, "frozen")
        entry.fit([development], [], k=20, method="general").save(frozen)
        out, dataset = Path(scratch, "multilingual"), str(DATA / "multilingual")
        store(Request("multilingual", out, dataset, submission=frozen))


if __name__ == "__main__":
    main()
