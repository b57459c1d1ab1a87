"""Graph files that anyone wrote."""

import json

import h5py
import numpy as np
import pytest

from nearproof.data.graph import load_graph
from nearproof.neighbours.judge.graph_answers import checked
from nearproof.progress import silent


@pytest.fixture
def validate(nearproof, official):
    def validate_it(ids, status=0, first=1, options=("--task=sisap26-task1",), **attributes):
        about = {"algo": "a", "dataset": "d", "task": "task1", "params": "p"}
        with h5py.File("result.h5", "w") as file:
            rows = official.base[np.clip(ids, 0, 1499)]
            file["knns"] = ids + first
            file["dists"] = np.einsum("ij,ikj->ik", official.base[: len(ids)], rows)  # similarities
            about |= {"buildtime": 2.0, "querytime": 3.0} | attributes
            file.attrs.update({key: value for key, value in about.items() if value is not None})
        words = "result.h5", *options, official.option, "--json"
        said = nearproof("validate", *words, status=status)
        [file] = json.loads(said[said.index("{") :])["files"]
        return file["probe"], {fault["kind"]: fault for fault in reversed(file["faults"])}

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
    assert validate(official.graph[:, :16], dataset=None, **odd)[0]["querytime"] == 2
    assert validate(official.graph[:, :16], querytime=None)[0]["querytime"] == 2


@pytest.mark.parametrize("columns", [slice(0, 16), slice(1, 16)], ids=["k + 1", "k"])
def test_a_short_row_may_be_padded_with_its_own_id(validate, official, columns):
    ids = official.graph[:, columns].copy()
    ids[:500, -3:] = np.arange(500)[:, None]
    probe, faults = validate(ids)
    assert probe["recall"] == probe["recall_2026"] == pytest.approx(14 / 15)
    assert faults["lists_itself"]["finding"].startswith("500 of the rows")


def test_column_0_may_hold_padding_and_the_rest_any_order(validate, official):
    probe, faults = validate(np.column_stack([np.full(1500, -1), official.graph[:, 15:0:-1]]))
    assert (probe["recall"], probe["recall_2026"], "padding" in faults) == (1, 1, False)


def test_2025_reads_no_time_and_takes_any_more_columns(validate, official):
    ids, options = official.graph[:, [0, *range(2, 17), 1]], ["--task=sisap25-task2"]
    probe, _ = validate(ids, options=options, buildtime=None, querytime=None)
    assert probe["recall"] == pytest.approx(14 / 15)


def test_a_class_may_list_the_row_itself_and_similarities(official):
    base, rows = load_graph(str(official.folder), None, "ip", 15, silent).base, range(1500)
    ids = official.graph[:, :15].copy()
    ids[:, -2:] = np.column_stack([rows, np.full(1500, 1500)])
    dots = np.einsum("ij,ikj->ik", official.base, official.base[official.graph[:, :15]])
    [(_, distances, kept)] = checked([(rows, dots, ids)], base, "ip")
    np.testing.assert_array_equal(kept[:, :12], official.graph[:, 1:13])
    np.testing.assert_allclose(distances[:, :12], 1 - dots[:, 1:13], atol=1e-6)
    assert (kept[:, 12:] == -1).all()


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"first": 0}, "ids_from_0"),
        ({"buildtime": 0, "querytime": 0}, "metadata"),
        ({"buildtime": "soon"}, "metadata"),
        ({"querytime": -1.5}, "metadata"),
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
    strictly = validate(ids, 1, options=["--task=sisap26-task1", "--strict"], **change)
    assert strictly[1][kind]["severity"] == "error"
    severity = "warning" if kind in ("ids_from_0", "id_out_of_range") else "error"
    assert validate(ids, int(kind != "id_out_of_range"), **change)[1][kind]["severity"] == severity
