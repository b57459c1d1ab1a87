import pytest
import yaml

from nearproof.errors import InputError
from nearproof.tools.tune.manifest import set_keys

NEW = {"probes": [{"ef": 7}, {"ef": 1e-07, "mode": "no"}], "tuned_on": "123"}
WRITTEN = "probes:\n  - {ef: 7}\n  - {ef: 1.0e-07, mode: 'no'}"
CASES = {
    "a block list": (
        "# top\nname: a  # mine\nprobes:  # old\n- ef: 1  # low\n- {ef: '#2'}\n\n# pip\nr: []\n",
        f"# top\nname: a  # mine\n# old\n# low\n{WRITTEN}\n\n# pip\nr: []\ntuned_on: '123'\n",
    ),
    "a grid, tuned before": (
        "tuned_on: abc  # hash\nprobes: {ef: [1, 2]}  # grid\n",
        f"tuned_on: '123'  # hash\n{WRITTEN}  # grid\n",
    ),
    "no value": ("probes:\nname: a", f"{WRITTEN}\nname: a\ntuned_on: '123'"),
    "no key": (
        "---\nname: a  # é\n# end\n...\n",
        f"---\nname: a  # é\n{WRITTEN}\ntuned_on: '123'\n# end\n...\n",
    ),
    "a block of text last": ("name: |\n  a\n", f"name: |\n  a\n{WRITTEN}\ntuned_on: '123'\n"),
}


@pytest.mark.parametrize(("before", "after"), CASES.values(), ids=CASES)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_comments_other_keys_and_the_files_form_are_kept(
    tmp_path, before, after, encoding, newline
):
    path = tmp_path / "submission.yaml"
    path.write_text(before, encoding, newline=newline)
    set_keys(path, NEW)
    assert path.read_bytes() == after.replace("\n", newline).encode(encoding)


@pytest.mark.parametrize(
    "text", ['{"probes": [{"ef": 1}], "name": "a"}', "{name: a,}", "  name: a\n  probes: []\n"]
)
def test_json_and_indented_files_stay_valid(tmp_path, text):
    path = tmp_path / "submission.yaml"
    path.write_text(text)
    set_keys(path, NEW)
    assert yaml.safe_load(path.read_text()) == {"name": "a", **NEW}


def test_a_file_whose_other_keys_depend_on_the_probes_is_left_alone(tmp_path):
    path, text = tmp_path / "submission.yaml", "probes: [&first {ef: 1}]\nsettings: *first\n"
    path.write_text(text)
    with pytest.raises(InputError, match="anchor"):
        set_keys(path, NEW)
    assert path.read_text() == text
