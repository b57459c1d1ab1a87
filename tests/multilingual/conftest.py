import textwrap

import numpy as np
import pytest
import yaml

from nearproof.kinds.multilingual.data.demo import Encoder
from nearproof.kinds.multilingual.data.layout import write_array, write_pools
from nearproof.runs.job import Request, execute
from nearproof.sandbox.engines.local import LocalRunner
from nearproof.spec.task import find_task

LANGUAGES = ("en", "fr", "zh")
TRANSFORM = """\
import os, time
import numpy as np
MEANS = {means}
MARKED = np.float32({marked})

def load(folder):
{load}

def transform(vectors, languages, state):
    out = vectors - np.array([MEANS[code] for code in languages], np.float32)
    marked = (vectors[:, 0] == MARKED).any()
{body}
    return out
"""


@pytest.fixture(scope="session")
def pools():
    """Development and held-out pools about different passages, in three languages."""
    pool = Encoder().pool("news", 30, LANGUAGES)
    rows = np.arange(len(pool.queries))
    return [pool.only(rows < 60)], [pool.only(rows >= 110)]


@pytest.fixture
def dataset(tmp_path, pools):
    folder = tmp_path / "data"
    write_pools(folder, pools[0], "development")
    write_pools(folder, pools[1], "heldout")
    encoder = Encoder()
    for code in LANGUAGES:
        vectors = encoder.encode(encoder.meanings(50), np.full(50, code))
        write_array(folder / "train" / f"{code}.vectors.npy", vectors.values.astype(np.float16))
    return folder


@pytest.fixture
def transform(tmp_path, pools):
    """Writes a folder that centres each language, then does `body`.

    There `marked` is true for the first held-out query, and for no other vector.
    """

    def write(body="pass", load="return None"):
        pool = pools[1][0]
        documents = pool.documents
        means = {c: documents.values[documents.languages == c].mean(0).tolist() for c in LANGUAGES}
        folder = tmp_path / "entry"
        folder.mkdir(exist_ok=True)
        code = {
            name: textwrap.indent(textwrap.dedent(text), "    ")
            for name, text in {"body": body, "load": load}.items()
        }
        marked = pool.queries.values[0, 0].item()
        (folder / "transform.py").write_text(TRANSFORM.format(means=means, marked=marked, **code))
        return folder

    return write


@pytest.fixture
def run(tmp_path, dataset):
    """Runs the real task, but so patiently that a busy machine makes no query late."""

    def run_it(submission, runner=None, rules=None, **options):
        task = tmp_path / "task.yaml"
        official = yaml.safe_load(find_task("multilingual").read_text())
        task.write_text(yaml.safe_dump({**official, "query_timeout": "30s", **(rules or {})}))
        out = tmp_path / f"run-{len(list(tmp_path.glob('run-*')))}"
        request = Request(str(task), out, str(dataset), submission=submission, **options)
        return execute(request, runner or LocalRunner())

    return run_it
