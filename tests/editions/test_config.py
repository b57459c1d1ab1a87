"""A folder with a config.json as --dataset."""

import json
import shutil

import pytest

from nearproof.data import load_dataset
from nearproof.errors import InputError


@pytest.fixture
def load(official, tmp_path):
    def load_it(text=None, encoding="utf-8", file="tiny.h5", **changes):
        shutil.copy(official.folder / "tiny.h5", tmp_path / file)
        (tmp_path / "config.json").write_text(
            text or json.dumps(official.config | changes, indent=1), encoding
        )
        return load_dataset(str(tmp_path), metric="ip", k=30)

    return load_it


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"encoding": "utf-8-sig"},
        {"encoding": "utf-16"},
        {"gt_I": "/held/answers", "data": ["train"], "url": "ignored"},
        {"file": "tiny (1).h5"},
        {"filename": None},
    ],
    ids=str,
)
def test_its_keys_are_followed_however_it_was_saved(load, official, how):
    data = load(**how)
    assert data.label == "tiny-dev"
    assert (data.queries == official.queries).all()
    assert (data.truth.ids == official.truth[:, :50]).all()
    assert data.base.path.parent != official.folder  # the stage's file holds no truth


def test_the_file_itself_may_be_named(official):
    assert load_dataset(str(official.folder / "config.json"), metric="ip", k=30).label == "tiny-dev"


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"text": '{"data": "train",}'}, "cannot be read as JSON"),
        ({"text": '{"model_type": "bert"}'}, "does not name the vectors' key"),
        ({"queries": "test/queries"}, "no matrix named test/queries. It holds: allknn/knns"),
        ({"gt_I": "train"}, "expected the neighbours' integer ids"),
        ({"text": '{"data": "train", "k": 1' + "0" * 4400 + "}"}, "cannot be read as JSON"),
        ({"dataset_name": "set\udce9"}, "dataset_name: .* half of a surrogate pair"),
        ({"queries": "te\0st"}, "queries: .* holds a NUL"),
        ({"filename": "n" * 300, "file": "tiny.hdf"}, "which is not there"),
        ({"gt_I": 7}, "gt_I: Input should be a valid string"),
        ({"file": "tiny.hdf"}, "names tiny.h5, which is not there. The folder holds no .h5 file"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_fault_is_named(load, how, cause):
    with pytest.raises(InputError, match=cause):
        load(**how)
