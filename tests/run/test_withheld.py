"""Data and ground truth in a submission's folder reach no stage and no export."""

import gzip
import json
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from nearproof.data.official import OFFICIAL
from nearproof.progress import silent
from nearproof.runs.export import export
from nearproof.runs.job import Request
from nearproof.runs.snapshot import snapshot
from nearproof.runs.withheld import Withheld
from nearproof.sandbox.engines.local import LocalRunner

OWN = {"mine.py", "submission.yaml", "weights.h5", "weights.npy"}


def write_hdf5(path, compression=None, **arrays):
    with h5py.File(path, "w") as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array, compression=compression)


def write_vecs(path, rows):
    np.column_stack([np.full(len(rows), rows.shape[1]), rows]).astype("<i4").tofile(path)


SAVERS = {
    "a.npy": lambda path, rows: np.save(path, rows.astype(">u2")),
    "fortran.npy": lambda path, rows: np.save(path, np.asfortranarray(rows)),
    "a.npz": lambda path, rows: np.savez_compressed(path, np.ones(9), rows),
    "a.h5": lambda path, rows: write_hdf5(path, "gzip", layer=rows.T),
    "a.ivecs": write_vecs,
    "a.raw": lambda path, rows: rows.astype(float).tofile(path),
    "a.pkl": lambda path, rows: path.write_bytes(pickle.dumps({"odd": rows})),
    "a.txt": np.savetxt,
    "a.csv.gz": lambda path, rows: np.savetxt(path, rows, "%d", ","),
    "a.json": lambda path, rows: path.write_text(json.dumps(rows.tolist(), indent=1)),
}


@pytest.mark.parametrize("name", SAVERS)
def test_answers_are_known_in_any_container_and_other_ids_are_not(tmp_path, name):
    truth, other = np.random.default_rng(6).integers(3000, size=(2, 150, 25))
    withheld = Withheld(tmp_path, answers=truth)
    for rows, expected in ((truth, True), (truth[:, :10] + 1, True), (other, False)):
        SAVERS[name](tmp_path / name, rows)
        assert withheld(Path(name)) == expected
    if name != "a.ivecs":  # whose lengths stand between the ids
        SAVERS[name](tmp_path / name, truth[:, :1])
        assert withheld(Path(name))


def test_an_entrys_own_files_pass_however_odd(tmp_path):
    truth = np.arange(3000).reshape(100, 30)  # as ties would give
    truth[50:] = np.random.default_rng(1).integers(3000, size=(50, 30))
    np.save(tmp_path / "order.npy", np.arange(5000))
    np.save(tmp_path / "objects.npy", np.array([{}, None]))
    write_hdf5(tmp_path / "model.h5", emb=np.ones((9, 4)), neighbors=np.ones((9, 4)), none=[])
    contents = {
        "cut.h5": (tmp_path / "model.h5").read_bytes()[:900],
        "cut.npy": (tmp_path / "order.npy").read_bytes()[:40],
        "cut.gz": gzip.compress(bytes(9000))[:20],
        "no.zip": b"PK\0",
        "centroids.fvecs": bytes(64),
        "huge.txt": b"9" * 9000,
        "empty": b"",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    withheld = Withheld(tmp_path, answers=truth)
    assert not [path for path in tmp_path.iterdir() if withheld(Path(path.name))]


def test_the_files_of_big_ann_are_known_by_their_names(tmp_path):
    names = {"step12.gt100", "query.learn.50M.fbin"}
    for each in OFFICIAL.values():
        files = each.base, each.queries, each.truth, each.samples, *(each.tags or ())
        names |= {Path(file).name for file in files if file}
    for name in names:
        (tmp_path / name).write_text("data")
    assert not [name for name in names if not Withheld(tmp_path)(Path(name))]


def test_the_files_of_a_datasets_folder_are_known_by_their_bytes(tmp_path):
    data, source = tmp_path / "set", tmp_path / "entry"
    for folder in (data / "heldout", source):
        folder.mkdir(parents=True)
        (folder / "labels").write_text("secret")
    for folder in (data, source):
        (folder / "LICENSE").write_text("public")
    (source / "link").symlink_to(data)
    (source / "above").symlink_to(tmp_path)
    (source / "labels.py").write_text("secret")
    withheld = Withheld(source, [data, data / "heldout"])
    snapshot(source, tmp_path / "copy", [], is_ignored=withheld)
    assert [path.name for path in (tmp_path / "copy").iterdir()] == ["LICENSE"]
    assert withheld.found == set(map(Path, ["above", "labels", "labels.py", "link"]))


@pytest.fixture
def project(submit, data):
    """A folder in which someone has worked on an entry."""
    folder = submit().parent
    (folder / "submission.yaml").write_text("name: mine\nentry: mine.py")
    weights = np.random.default_rng(2).normal(size=(64, 64))
    np.save(folder / "weights.npy", weights)
    write_hdf5(folder / "weights.h5", emb=weights)
    base = data.base[:400].astype(float)
    write_hdf5(folder / "set.h5", rows=base)
    write_hdf5(folder / "allknn-set.h5", knns=np.argsort(-base @ base.T)[:, :16] + 1)
    (folder / "linked").hardlink_to(folder / "set.h5")
    return folder


def test_a_graphs_truth_that_was_found_beside_the_data_stays_out(run, project):
    with h5py.File(project / "allknn-set.h5") as file:
        np.save(project / "cache.npy", file["knns"][:, 1:] - 1)
    (project / "alias").symlink_to("cache.npy")
    options = {"dataset": str(project / "set.h5"), "queries": None, "recheck": False}
    result = run(project, "sisap26-task1", **options)
    assert result.status == "ok"
    assert {path.name for path in (result.out / "submitted").iterdir()} == OWN
    named = "without 'alias', 'allknn-set.h5', 'cache.npy', 'linked', 'set.h5'."
    assert any(named in note for note in result.notes)


def exported(project, out, **sources):
    request = Request("sisap26-task2", submission=project, **sources)
    notes = export(request, out, LocalRunner(), silent, check=False).notes
    return {path.name for path in (out / "entry/submission").iterdir()}, " ".join(notes)


def test_an_export_lacks_the_data_its_queries_and_their_answers(project, data, tmp_path):
    np.savez(project / "asked.npz", data.queries.astype(float))
    np.savetxt(project / "best.txt", np.argsort(-data.queries @ data.base[:400].T)[:, :10])
    shutil.copy(project / "set.h5", project / "model.bin")
    sources = {"dataset": str(project / "set.h5"), "queries": data.paths["queries"]}
    files, notes = exported(project, tmp_path / "export", **sources)
    assert files == OWN
    assert "'allknn-set.h5', 'asked.npz', 'best.txt', 'linked', 'model.bin', 'set.h5'." in notes


def test_an_export_that_is_given_no_data_knows_the_usual_forms(project, data, tmp_path):
    write_hdf5(project / "set.h5", train=data.base)
    for name in ("sift_base.fvecs", "query.public.10K.u8bin", "clip-n=300K.h5"):
        (project / name).write_text("rows")
    files, notes = exported(project, tmp_path / "export")
    assert files == OWN and "'allknn-set.h5'" in notes
