import json
from pathlib import Path

import h5py
import numpy as np
import pytest

from nearproof.neighbours.evaluators import evaluator_of
from nearproof.neighbours.judge import reading
from nearproof.neighbours.judge.reference import Reference
from nearproof.neighbours.rules import load_neighbour_task

METADATA = {
    "algo": "a",
    "data": "d",
    "size": "1K",
    "params": "p",
    "buildtime": 1.0,
    "querytime": 2.0,
}


@pytest.fixture
def write(laion):
    """Writes a sound result file of recall 0.9, but for the changes asked for."""
    Path("entry").mkdir()

    def write(name="a.h5", attributes=METADATA, datasets=METADATA, **changes):
        arrays = {"knns": laion.ids[:, 3:33] + 1, "dists": laion.distances[:, 3:33].copy()}
        with h5py.File(Path("entry", name), "w") as file:
            file.attrs.update(attributes)
            file.update(datasets)
            for key, array in arrays.items():
                if (changed := changes.get(key, np.asarray)(array)) is not None:
                    file[key] = changed

    return write


@pytest.fixture
def validate(laion, nearproof):
    def validate(*options):
        if not {"--truth", "--dataset"} & set(options):
            options = (*options, "--truth", laion.gold)
        result = nearproof("validate", "entry", "--task", "laion-task1", "--json", *options)
        report = json.loads(result.stdout)
        assert result.exit_code == (0 if report["verdict"]["passed"] else 1)
        return report

    return validate


def faults(report, index=0):
    return {(fault["severity"], fault["kind"]) for fault in report["files"][index]["faults"]}


def put(value, column=5):
    def change(array):
        array[7, column] = value(array) if callable(value) else value
        return array

    return change


ERRORS = {
    "from 0": ({"knns": lambda a: a - 1}, "ids_from_0"),
    "transposed": ({"knns": np.transpose, "dists": np.transpose}, "transposed"),
    "extra columns": (dict.fromkeys(("knns", "dists"), lambda a: np.hstack([a, a])), "wrong_k"),
    "too few columns": ({"knns": lambda a: a[:, :29]}, "wrong_k"),
    "fewer queries": ({"knns": lambda a: a[:40]}, "wrong_query_count"),
    "float ids": ({"knns": np.float32}, "type"),
    "duplicate": ({"knns": put(lambda a: a[7, 4])}, "duplicate_ids"),
    "past the end": ({"knns": put(1001)}, "id_out_of_range"),
    "negative": ({"knns": put(-(2**62))}, "id_out_of_range"),
    "nan": ({"dists": put(np.nan)}, "not_finite"),
    "unsorted": ({"dists": put(0)}, "distance_order"),
    "similarities": ({"dists": lambda a: 1 - a}, "distance_order"),
    "sorted similarities": (
        {"dists": lambda a: np.sort(1 - a), "knns": np.fliplr},
        "wrong_distances",
    ),
    "farthest first": ({"dists": np.fliplr, "knns": np.fliplr}, "distance_order"),
    "unsorted similarities": ({"dists": lambda a: put(0)(1 - a)}, "distance_order"),
    "distances between codes": ({"dists": lambda a: np.rint(512 * a)}, "wrong_distances"),
    "no distances": ({"dists": lambda a: None}, "missing_array"),
    "text for distances": ({"dists": lambda a: a.astype("S4")}, "type"),
    "one distance a query": ({"dists": lambda a: a[:, :1]}, "wrong_k"),
    "negated": ({"dists": lambda a: a - 1}, "wrong_distances"),
    "zeros": ({"dists": np.zeros_like}, "wrong_distances"),
    "no metadata": ({"attributes": {}, "datasets": {}}, "metadata"),
    "extra attribute": ({"attributes": METADATA | {"k": 30}}, "metadata"),
    "fixed-length text": ({"attributes": METADATA | {"size": np.bytes_("1K")}}, "metadata"),
    "size as a number": ({"attributes": METADATA | {"size": 1000}}, "metadata"),
    "only a time": ({key: {"querytime": 2.0} for key in ("attributes", "datasets")}, "metadata"),
    "all but a time": ({"attributes": {"dataset": "d", "task": "t"}, "datasets": {}}, "metadata"),
    "no time": (
        dict.fromkeys(("attributes", "datasets"), METADATA | {"querytime": np.nan}),
        "metadata",
    ),
    "a time of 0": (
        {"attributes": METADATA | {"querytime": 0}, "datasets": METADATA | {"querytime": 0}},
        "metadata",
    ),
    "a time as text": ({"attributes": METADATA | {"querytime": "2.0"}}, "metadata"),
    "two times": ({"attributes": METADATA | {"querytime": 0.1}}, "metadata"),
}
ALWAYS_REFUSED = {
    "transposed",
    "too few columns",
    "fewer queries",
    "duplicate",
    "no metadata",
    "all but a time",
    "no time",
    "a time of 0",
}
WARNINGS = {
    "padded with 0": ({"knns": put(0, -1), "dists": put(np.inf, -1)}, "padding"),
    "padded with -1": ({"knns": put(-1, -1), "dists": put(0, -1)}, "padding"),
    "rough distances": ({"dists": lambda a: 1.3 * a}, "wrong_distances"),
    "attributes only": ({"datasets": {}}, "metadata"),
    "as Julia writes": (
        {"attributes": {}, "datasets": METADATA | {"size": np.bytes_("1K")}},
        "metadata",
    ),
}


@pytest.mark.parametrize("has_vectors", [False, True], ids=["truth", "vectors"])
@pytest.mark.parametrize("case", ERRORS | WARNINGS)
def test_each_fault_is_named_alone_and_few_fail_unless_strict(write, laion, case, has_vectors):
    changes, kind = (ERRORS | WARNINGS)[case]
    write(**changes)
    reference = (
        Reference.from_dataset(laion.dataset)
        if has_vectors
        else Reference.from_truth_file(laion.gold, "ip", 30)
    )
    evaluator = evaluator_of(load_neighbour_task("laion-task1"))
    for strict, refused in ((True, ERRORS), (False, ALWAYS_REFUSED)):
        report = evaluator.validate([Path("entry/a.h5")], reference, strict)
        [file] = report.files
        assert {fault.kind for fault in file.faults} == {kind}
        assert file.is_valid == (case not in refused)
        assert report.verdict.passed == (file.is_valid and case != "from 0")
        if report.verdict.passed:
            assert file.probe.recall in (0.9, 1349 / 1500) and file.probe.querytime == 2


def test_distances_that_cannot_be_unpacked_cost_nothing(write, validate, laion):
    write(dists=lambda _: None)
    with h5py.File("entry/a.h5", "r+") as file:
        dists = file.create_dataset("dists", (50, 30), "f4", chunks=(50, 30), compression="gzip")
        dists.id.write_direct_chunk((0, 0), b"not gzip")
    report = validate()
    assert (faults(report), report["verdict"]["passed"]) == ({("warning", "unreadable")}, True)


def test_more_columns_raise_no_recall(write, laion):
    reference = Reference.from_dataset(laion.dataset)

    def judged(task, columns):
        write(knns=lambda _: laion.ids[:, columns] + 1)
        evaluator = evaluator_of(load_neighbour_task(task))
        return evaluator.check(Path("entry/a.h5"), reference, strict=False).probe

    assert judged("sisap25-task1", slice(59, None, -1)).recall == 0
    one_more = judged("sisap26-task2", [99, *range(1, 31)])
    assert (one_more.recall, one_more.recall_2026) == (29 / 30, 1)
    assert judged("sisap26-task2", slice(32)) is None  # as that year's evaluator refuses it


def test_a_bad_file_is_skipped_and_cannot_win(write, validate):
    fast = METADATA | {"querytime": 0.1}
    write("1.h5", fast, fast, knns=put(lambda a: a[7, 4]))
    write("2.h5")
    verdict = validate()["verdict"]
    assert (verdict["passed"], verdict["winner"]) == (True, 1)
    assert verdict["reason"].startswith("Probe 2 ")
    assert not validate("--strict")["verdict"]["passed"]


def test_where_the_first_probe_is_scored_no_other_takes_its_place(write, laion):
    write("1.h5", knns=np.transpose)
    write("2.h5")
    paths, evaluator = sorted(Path("entry").iterdir()), evaluator_of(load_neighbour_task("sift1m"))
    verdict = evaluator.validate(paths, Reference.from_dataset(laion.dataset), False).verdict
    assert verdict.reason == "Files with errors: 1 of 2."


def findings(report):
    return " ".join(fault["finding"] for fault in report["files"][0]["faults"])


def test_the_form_of_the_2024_example_passes(write, validate, laion):
    datasets = {key: value for key, value in METADATA.items() if key != "data"}
    write(
        attributes={},
        datasets=datasets | {"modelingtime": 0.0},
        knns=lambda _: laion.ids[:, :30] + 1,
        dists=lambda _: laion.distances[:, :30],
    )
    report = validate()
    assert (report["verdict"]["passed"], report["files"][0]["probe"]["recall"]) == (True, 1)
    strictly = validate("--strict")
    assert not strictly["verdict"]["passed"]
    assert "The metadata lacks data." in findings(strictly)


def test_the_form_of_the_2026_baseline_passes(write, validate, laion):
    attributes = {key: value for key, value in METADATA.items() if key not in ("data", "size")}
    attributes |= {"dataset": "small", "task": "task2", "optimtime": 0.0}
    write(
        attributes=attributes,
        datasets={},
        knns=lambda _: laion.ids[:, :30] + 1,
        dists=lambda _: 1 - laion.distances[:, :30],
    )
    report = validate()
    assert (report["verdict"]["passed"], report["files"][0]["probe"]["recall"]) == (True, 1)
    assert "crash on the extra attributes optimtime." in findings(report)
    assert faults(validate("--strict")) == {("error", "metadata"), ("error", "distance_order")}


def test_a_gold_file_of_similarities_does_not_make_right_distances_wrong(write, validate, laion):
    with h5py.File(laion.gold, "r+") as file:
        file["dists"][:] = 1 - file["dists"][:]
    write()
    assert faults(validate("--strict")) == set()


def test_sound_files_are_ranked_in_natural_order(write, validate):
    for number in (10, 2, 1):
        timed = METADATA | {"querytime": abs(number - 2.5)}
        write(f"p{number}.h5", timed, timed)
    report = validate()
    assert [file["file"] for file in report["files"]] == [
        "entry/p1.h5",
        "entry/p2.h5",
        "entry/p10.h5",
    ]
    assert (faults(report), report["files"][0]["probe"]["recall"]) == (set(), 0.9)
    assert report["verdict"]["winner"] == 1


def test_padding_in_place_of_a_true_neighbour_lowers_the_recall(write, validate):
    write(knns=put(0, 0))
    assert validate()["files"][0]["probe"]["recall"] == 1349 / 1500


def test_a_31st_probe_is_left_out(write, validate):
    for number in range(31):
        timed = METADATA | {"querytime": 31.0 - number}
        write(f"{number}.h5", timed, timed)
    report = validate()
    assert (faults(report, 29), faults(report, 30)) == (set(), {("error", "too_many_probes")})
    assert report["verdict"]["winner"] == 29


def test_without_the_vectors_the_size_bounds_the_ids(write, validate):
    Path("clip-n=1K.h5").unlink()
    write(knns=put(5000))
    assert faults(validate()) == {("warning", "id_out_of_range")}


@pytest.mark.parametrize("link", ["external link", "soft link", "virtual", "external storage"])
def test_ids_that_point_at_the_gold_file_are_not_followed(write, validate, laion, link):
    write()
    gold = str(Path(laion.gold).absolute())
    with h5py.File("entry/a.h5", "r+") as file:
        del file["knns"]
        if link == "external link":
            file["knns"] = h5py.ExternalLink(gold, "knns")
        elif link == "soft link":
            file["out"], file["knns"] = h5py.ExternalLink(gold, "/"), h5py.SoftLink("/out/knns")
        elif link == "virtual":
            layout = h5py.VirtualLayout((50, 30), "i8")
            layout[:] = h5py.VirtualSource(gold, "knns", (50, 100))[:, :30]
            file.create_virtual_dataset("knns", layout)
        else:
            file.create_dataset("knns", (50, 30), "i8", external=[(gold, 2048, 12_000)])
    report = validate()
    assert (faults(report), report["files"][0]["probe"]) == ({("error", "missing_array")}, None)


def test_unreadable_files_are_named_and_the_rest_still_judged(write, validate):
    write()
    write("chunks.h5")
    with h5py.File("entry/chunks.h5", "r+") as file:
        del file["knns"]
        file.create_dataset("knns", (50, 30), "i4", chunks=(2**24, 30), maxshape=(None, 30))
    Path("entry/cut.h5").write_bytes(Path("entry/a.h5").read_bytes()[:3000])
    Path("entry/link.h5").symlink_to("a.h5")
    report = validate()
    assert [faults(report, i) for i in range(4)] == [set(), *3 * [{("error", "unreadable")}]]


def test_a_file_that_sends_hdf5_into_a_loop_is_given_up(write, validate, monkeypatch):
    write()
    whole = Path("entry/a.h5").read_bytes()
    strings = whole.index(b"GCOL") + 16  # A heap object of size 0 is never stepped over.
    Path("entry/a.h5").write_bytes(whole[:strings] + bytes(16) + whole[strings + 16 :])
    monkeypatch.setattr(reading, "_TIMEOUT_S", 1)
    assert faults(validate()) == {("error", "unreadable")}


def test_the_terminal_shows_the_fix_and_keeps_a_strangers_text_as_text(write, laion, nearproof):
    write("[red]\x1b[2J.h5", knns=np.transpose)
    result = nearproof("validate", "entry", "--task", "laion-task1", "--truth", laion.gold)
    assert (
        r"[red]\x1b[2J.h5: knns has shape (30, 50), expected (50, 30). "
        "Julia's k x queries is (queries, k) in h5py: drop the transpose."
    ) in result.stdout


def test_a_file_name_that_is_not_utf_8_is_still_reported(write, validate):
    write("caf\udce9.h5")
    assert validate()["files"][0]["file"] == "entry/caf?.h5"


def test_data_saves_a_gold_file_that_validate_reads_and_overwrites_none(write, validate, nearproof):
    words = (
        "data",
        "clip-n=1K.h5",
        "--task",
        "laion-task1",
        "--truth",
        "exact",
        "--save-truth",
        "g.h5",
    )
    assert "1,000 x 16 float32" in nearproof(*words).stdout
    write()
    assert validate("--truth", "g.h5")["files"][0]["probe"]["recall"] == 0.9
    assert nearproof(*words).exit_code == 2


def test_data_lists_the_names_and_asks_a_path_for_its_task(laion, nearproof):
    assert {"sift1m", "laion-100M", "multilingual"} <= set(nearproof("data").stdout.split())
    assert "--task" in nearproof("data", "clip-n=1K.h5").stderr
