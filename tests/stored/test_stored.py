"""Files as an earlier version wrote them. Add samples for a new format, and change none of these.

The run and its results are of exact search, k = 2, over the four unit axes, for the queries
(0.8, 0.6, 0, 0), (0, 0, 0.6, 0.8) and (0, 0.96, 0.28, 0).
"""

import json
from pathlib import Path

import numpy as np
import pytest

from nearproof.align import frozen
from nearproof.neighbours.evaluators import evaluator_of
from nearproof.neighbours.judge.reading import read_result
from nearproof.neighbours.judge.reference import Reference
from nearproof.neighbours.rules import load_neighbour_task
from nearproof.runs.record import RunRecord

SAMPLES = Path(__file__).parent / "format-1"


@pytest.mark.parametrize("flavour", ["2024", "2025"])
def test_a_stored_result_file_still_opens(flavour):
    result = read_result(SAMPLES / f"result-{flavour}.h5", (3, 2))
    assert result.faults == () and result.querytime_s > 0
    assert result.knns.tolist() == [[1, 2], [4, 3], [2, 3]]
    np.testing.assert_allclose(result.dists, [[0.2, 0.4], [0.2, 0.4], [0.04, 0.72]], atol=1e-6)


def test_a_stored_result_file_of_big_ann_still_opens():
    truth = np.array([[0, 1], [3, 2], [1, 2]])
    reference = Reference("ip", 2, truth, None, 4, None, (), counted=truth)
    evaluator = evaluator_of(load_neighbour_task("bigann-ood"))
    file = evaluator.check(SAMPLES / "result-bigann.hdf5", reference, strict=True)
    assert (file.faults, file.probe.recall) == ((), 1) and file.probe.querytime > 0


def test_a_stored_transform_still_maps_as_it_did():
    """English has the mean (0, 0.8), French none. A passage's axes are swapped. A question, which
    is what points down once centred, loses (0, -1) and keeps its axes."""
    vectors = np.float32([[3, 4], [3, 4], [4, -3]])
    mapped = frozen.transform(vectors, ["en", "fr", "fr"], frozen.load(SAMPLES / "transform"))
    np.testing.assert_allclose(mapped, [[0, 1], [0.8, 0.6], [0.8**0.5, 0.2**0.5]], atol=1e-6)


def test_a_stored_transform_with_a_family_still_maps_as_it_did():
    """A passage keeps only its first axis. One family lies at (0.8, 0.6), pulls from a cosine of
    0.935 on, and has the code (0.6, -0.8). A question points down, and doubles its second axis."""
    state = frozen.load(SAMPLES.with_name("format-2") / "transform")
    mapped = frozen.transform(np.float32([[4, 3], [3, 4], [-3, 4], [4, -3]]), ["en"] * 4, state)
    np.testing.assert_allclose(mapped, [[0.6, -0.8], [0.8, -0.4], [-1, 0], [1, -1.5]], atol=1e-5)


def test_a_stored_run_still_opens_and_loses_no_key():
    text = (SAMPLES / "run.json").read_text()
    record = RunRecord.model_validate_json(text)
    assert (record.status, record.winner, record.probes[0].recall) == ("ok", 1, 1)

    def within(old, new):
        if isinstance(old, dict):
            return all(within(value, new[key]) for key, value in old.items())
        return all(map(within, old, new)) if isinstance(old, list) else old == new

    assert within(json.loads(text), record.model_dump(mode="json"))
