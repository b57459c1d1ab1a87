"""Graph files that anyone wrote."""

import json

import h5py
import numpy as np
import pytest


@pytest.fixture
def validate(nearproof, official):
    def validate_it(ids, status=0, first=1, **attributes):
        about = {"algo": "a", "dataset": "d", "task": "task1", "params": "p"}
        with h5py.File("result.h5", "w") as file:
            rows = official.base[np.clip(ids, 0, 1499)]
            file["knns"] = ids + first
            file["dists"] = np.einsum("ij,ikj->ik", official.base[: len(ids)], rows)  # similarities
            file.attrs.update(about | {"buildtime": 2.0, "querytime": 3.0} | attributes)
        words = "result.h5", "--task=sisap26-task1", official.option, "--json"
        said = nearproof("validate", *words, status=status)
        [file] = json.loads(said[said.index("{") :])["files"]
        return file["probe"], {fault["kind"]: fault for fault in file["faults"]}

    return validate_it


@pytest.mark.parametrize("columns", [slice(0, 16), slice(1, 16)], ids=["k + 1", "k"])
def test_both_shapes_are_read_and_the_build_counts(validate, official, columns):
    probe, faults = validate(official.graph[:, columns])
    assert (probe["recall"], probe["recall_2026"], probe["querytime"]) == (1, 1, 5)
    assert [fault["severity"] for fault in faults.values()] == ["warning"]


def test_the_row_itself_counts_on_neither_side(validate, official):
    probe, faults = validate(official.graph[:, :15])
    assert probe["recall"] == probe["recall_2026"] == pytest.approx(14 / 15)
    assert "1,500 of the rows list the row itself" in faults["lists_itself"]["finding"]


def test_the_2026_evaluator_drops_column_0_whatever_it_holds(validate, official):
    probe, _ = validate(official.graph[:, 1:17])
    assert (probe["recall"], probe["recall_2026"]) == (1, pytest.approx(14 / 15))


def test_metadata_as_ranked_entries_wrote_it_passes(validate, official):
    odd = {"algo": np.bytes_("a"), "task": "/tira-data/input/config.json", "querytime": 0, "x": 1}
    assert validate(official.graph[:, :16], **odd)[0]["querytime"] == 2


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"first": 0}, "ids_from_0"),
        ({"buildtime": 0, "querytime": 0}, "metadata"),
        ({"buildtime": "soon"}, "metadata"),
        ({"columns": slice(0, 17)}, "wrong_k"),
        ({"rows": 1000}, "wrong_query_count"),
        ({"last": 1500}, "id_out_of_range"),
        ({"columns": [1] * 15}, "duplicate_ids"),
    ],
    ids=str,
)
def test_a_fault_is_named(validate, official, change, kind):
    change = dict(change)
    ids = official.graph[: change.pop("rows", None), change.pop("columns", slice(0, 16))].copy()
    ids[-1, -1] = change.pop("last", ids[-1, -1])
    assert validate(ids, status=1, **change)[1][kind]["severity"] == "error"
