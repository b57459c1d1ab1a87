from pathlib import Path

import pytest
import yaml

MANIFEST = Path("submission.yaml")


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def test_a_starter_is_built_once_and_tuned_to_pass(nearproof, small, last_run, tmp_path):
    nearproof("init", "laion-task3")
    trace = f"open({str(tmp_path / '.builds')!r}, 'a').write('x')"
    edit("index.py", "        lists = ", f"        {trace}\n        lists = ")
    comments = [line for line in MANIFEST.read_text().splitlines() if line.startswith("#")]
    before = set(Path().iterdir())

    assert "0.4 holds at 99% confidence" in nearproof("tune", "laion-task3", *small)
    assert Path(".builds").read_text() == "x"
    assert set(Path().iterdir()) - before == {Path(".builds")}
    assert set(comments) <= set(MANIFEST.read_text().splitlines())

    nearproof("run", "laion-task3", "--submission=.", "--no-recheck", *small)
    run = last_run()
    assert [p["params"] for p in run["probes"]] == yaml.safe_load(MANIFEST.read_text())["probes"]
    assert 0.4 < run["probes"][0]["recall"] < 0.7
    assert any("tuned on these queries" in note for note in run["notes"])


@pytest.mark.parametrize(
    ("old", "new", "status", "said"),
    [
        ("max: 256", "max: 1", 1, "0.8 cannot be assured"),
        ("  visit: {", "  vizit: {", 1, "unexpected keyword argument 'vizit'"),
        ("  visit: {min: 1, max: 256}", "", 2, "declares nothing to tune"),
    ],
)
def test_a_tuning_that_fails_says_why_and_changes_nothing(nearproof, small, old, new, status, said):
    nearproof("init", "laion-task1")
    edit(MANIFEST, old, new)
    before = MANIFEST.read_text()
    assert said in nearproof("tune", "laion-task1", *small, status=status)
    assert MANIFEST.read_text() == before
