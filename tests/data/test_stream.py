from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy.spatial.distance import cdist

from nearproof.data import find_runbook, load_stream
from nearproof.data.step_truth import StepSearch
from nearproof.errors import InputError, MachineError
from nearproof.tools.data import store_truth
from tests.data.files import BASE, QUERIES, TABLE, big_ann, counted, gold, hits, raw

SEARCH = {"operation": "search"}


def insert(start, end):
    return {"operation": "insert", "start": start, "end": end}


def delete(start, end):
    return {"operation": "delete", "start": start, "end": end}


def replace(start, end, row, rows=None):
    ids = {"operation": "replace", "tags_start": start, "tags_end": end}
    return ids | {"ids_start": row, "ids_end": row + (rows or end - start)}


STEPS = [insert(0, 900), SEARCH, delete(100, 700), replace(0, 90, 1500), SEARCH]
STEPS += [insert(300, 400), SEARCH]


def book(steps, max_pts=2000):
    return {"max_pts": max_pts, **dict(enumerate(steps, 1))}


def save(steps, name="runbook.yaml", **more):
    return raw(name, yaml.safe_dump({"mine": book(steps, **more)}, sort_keys=False).encode())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "set").mkdir()
    monkeypatch.chdir(tmp_path / "set")
    big_ann("base.fbin", BASE)
    big_ann("query.fbin", QUERIES)
    save(STEPS)


def stream(dataset=".", truth=None, metric="l2", **options):
    return load_stream(dataset, None, truth, metric=metric, k=5, **options)


def played(steps):
    """At each search: its number, and each id's row or -1."""
    rows = np.full(len(BASE), -1)
    for number, step in enumerate(steps, 1):
        match step["operation"], *list(step.values())[1:]:
            case "insert", start, end:
                rows[start:end] = range(start, end)
            case "delete", start, end:
                rows[start:end] = -1
            case "replace", start, end, first, last:
                rows[start:end] = range(first, last)
            case _:
                yield number, rows.copy()


def random_steps(rng):
    steps = [SEARCH]
    for _ in range(25):
        is_alive = list(played([*steps, SEARCH]))[-1][1][:400] >= 0
        start = int(rng.integers(400))
        run = np.logical_and.accumulate(is_alive[start:] == is_alive[start]).sum()
        end, row = start + int(rng.integers(run + 1)), int(rng.integers(400))
        change = replace(start, end, row) if rng.random() < 0.5 else delete(start, end)
        steps += [change if is_alive[start] else insert(start, end), *[SEARCH] * rng.integers(3)]
    return steps


@pytest.mark.parametrize("seed", range(8))
def test_each_steps_truth_is_that_of_brute_force(seed):
    rng, metric = np.random.default_rng(seed), ("l2", "ip")[seed % 2]
    base, queries = (rows // 40 if seed < 4 else rows for rows in (BASE, QUERIES))  # many ties
    big_ann("base.fbin", base)
    big_ann("query.fbin", queries)
    save(steps := random_steps(rng))
    data, ids = stream(metric=metric), np.arange(-2, len(base) + 2)
    table = cdist(queries, base, "sqeuclidean") if metric == "l2" else -queries @ base.T
    own = rng.integers(len(queries), size=(len(data.runbook.searches), 3))
    others = data.neighbours_each(queries[own])
    for (number, rows), asked, other in zip(played(steps), own, others, strict=True):
        now = np.where(rows >= 0, table[:, rows], np.inf)
        assert counted(data.truth_at(number), 5, metric) == hits(now, 5)
        nearest = np.where(np.isinf(np.sort(now)), -1, np.argsort(now, kind="stable"))[:, :5]
        assert (data.truth_at(number).ids[:, :5] == nearest).all()
        assert (other.ids[:, :5] == nearest[asked]).all()
        assert data.runbook.rows_at(number, ids).tolist() == [-1, -1, *rows, -1, -1]
        assert data.runbook.alive[number - 1] == (rows >= 0).sum()


def test_each_row_is_searched_once_over_interrupts_and_later_runs(monkeypatch, cache):
    searched, among = [], StepSearch.among

    def counting(self, life):
        searched.append(len(life.rows))
        return among(self, life)

    def interrupt(what, done, total):
        if what == "Computing ground truth" and done > 900:
            raise KeyboardInterrupt

    monkeypatch.setattr(StepSearch, "among", counting)
    with pytest.raises(KeyboardInterrupt):
        stream(progress=interrupt)
    expected = stream().truth_at(5).ids
    stream()
    assert sum(searched) == 900 + 90 + 100
    files = list((cache / "truth").rglob("*.npz"))
    assert len(files) == 3
    data = stream()
    for file in files:
        file.write_bytes(b"damaged")
    assert (data.truth_at(5).ids == expected).all()


def write_steps(folder, steps=STEPS, table=TABLE**2):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, rows in played(steps):
        gold(f"{folder}/step{number}.gt100", np.where(rows >= 0, table[:, rows], np.inf), 100)


@pytest.mark.parametrize("table", [TABLE, TABLE**2], ids=["roots", "squares"])
def test_the_harnesss_truth_is_found_and_read_when_it_is_due(table):
    write_steps("2000/runbook.yaml", table=table)
    given, exact = stream(), stream(truth="exact")
    assert Path("2000/runbook.yaml/step5.gt100").absolute() in given.files
    assert counted(given.truth_at(5), 5) == counted(exact.truth_at(5), 5)
    assert np.allclose(given.truth_at(2).distances[:, :5], exact.truth_at(2).distances[:, :5])
    Path("2000/runbook.yaml/step5.gt100").unlink()
    with pytest.raises(MachineError, match="was changed"):
        given.truth_at(5)
    assert "lacks step5.gt100" in stream().notes[-1]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda: Path("gt/step7.gt100").unlink(), "lacks step7.gt100"),
        (lambda: raw("gt/step7.gt100", Path("gt/step7.gt100").read_bytes()[:-9]), "truncated"),
        (lambda: gold("gt/step5.gt100", TABLE[:, :900], 100), "step5.* not there at that step"),
        (lambda: write_steps("gt", [*STEPS[:5], SEARCH, SEARCH]), "step7.* not the ground truth"),
        (lambda: write_steps("gt", table=3 * TABLE), "not those of the ids"),
    ],
)
def test_a_wrong_folder_of_truth_is_refused(damage, cause):
    write_steps("gt")
    stream(truth="gt")
    damage()
    with pytest.raises(InputError, match=cause):
        stream(truth="gt")


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([insert(0, 9), delete(5, 12)], "step 2 deletes the id 9, which is not there"),
        ([insert(0, 9), delete(0, 4), delete(3, 5)], "step 3 deletes the id 3"),
        ([insert(0, 9), replace(8, 10, 50)], "step 2 replaces the id 9, which is not there"),
        ([insert(4, 9), insert(0, 5)], "step 2 inserts the id 4, which is already there"),
        ([insert(0, 60), insert(60, 101)], "step 2 leaves 101 rows, and max_pts is 100"),
        ([insert(1990, 2001)], "step 1 of mine takes the rows 1,990 to 2,000.* only 2,000"),
        ([insert(0, 9), replace(0, 5, 50, rows=6)], "replaces 5 ids with 6 rows"),
        ([insert(9, 0)], "end 0 before start 9"),
        ([insert(0, "1k")], "end '1k', expected an integer"),
        ([{"operation": "insert", "start": 0}], "step 1 lacks the key end"),
        ([{"operation": "query"}], "the operation 'query', expected one of"),
        (["search"], "step 1 needs indented lines"),
    ],
)
def test_a_bad_runbook_is_refused_before_the_vectors_are_read(steps, cause):
    save([*steps, SEARCH], max_pts=100)
    with pytest.raises(InputError, match=cause):
        stream(admit=pytest.fail)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: text.replace("  3:", "  30:"), "step 4 stands where step 3 is due"),
        (lambda text: text.replace("  3:", "  2:"), "given twice"),
        (lambda text: text.replace("  3:", "  '3':"), "with no quotes"),
        (lambda text: text.replace("  7:", "  step7:"), "a step is named 'step7'"),
        (lambda text: text.replace("max_pts", "max"), "lacks the key max_pts"),
        (lambda text: text.replace("mine:", ""), "under a dataset's name"),
        (lambda text: text[: text.index("  2:")], "no step is a search"),
    ],
)
def test_a_mistyped_runbook_is_refused(edit, cause):
    raw("runbook.yaml", edit(Path("runbook.yaml").read_text()).encode())
    with pytest.raises(InputError, match=cause):
        stream()


def test_the_hash_is_of_the_steps_and_not_of_their_spelling():
    first = stream().hashes
    raw("runbook.yaml", Path("runbook.yaml").read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert stream().hashes == first
    save([*STEPS[:3], replace(0, 90, 1501), *STEPS[4:]])
    assert stream().hashes["runbook"] != first["runbook"]


def test_any_runbook_and_key_can_be_named_and_the_source_names_them_again(monkeypatch):
    books = {"a": book(STEPS[:2]), "Set": book(STEPS[:5])}
    raw("../two.yaml", yaml.safe_dump(books, sort_keys=False).encode())
    assert len(find_runbook(".:../two.yaml").steps) == 5  # by the folder's name
    with pytest.raises(InputError, match="has steps for a, Set, and none for base"):
        find_runbook("base.fbin:../two.yaml")
    sources = [stream(each).source.dataset for each in ("base.fbin:../two.yaml:a", "runbook.yaml")]
    save(STEPS, "other.yml")
    with pytest.raises(InputError, match="several runbooks"):
        stream()
    monkeypatch.chdir("/")
    assert [len(stream(source).runbook.steps) for source in sources] == [2, 7]


def test_the_demo_has_every_operation():
    runbook = find_runbook("streaming-demo")
    assert {step.operation for step in runbook.steps} == {"insert", "delete", "replace", "search"}
    assert max(runbook.alive) == runbook.max_pts


def test_saved_truth_can_be_given_again():
    store_truth(Path("saved"), data := stream())
    assert stream(truth="saved").hashes == data.hashes
