import csv
import json
import random
import sys

import pytest

from nearproof.display.console import params_text
from nearproof.neighbours.charts import pareto_front
from nearproof.report.standings import share_ranks


def ranks(board):
    return [(entry["rank"], entry["submission"]) for entry in board["entries"]]


def test_an_entrys_own_text_for_its_params_is_shown_as_it_wrote_it():
    assert params_text({"params": '{"ef": 8}'}) == '{"ef": 8}'
    assert params_text({"ef": 8, "mode": "fast"}) == 'ef=8 mode="fast"'


def test_the_fastest_counted_probe_leads_and_failures_stay_with_their_cause(store, report):
    store("slow", points=[(0.99, 100)])
    store(
        "died", points=[(0.9, 9e6)], status="out_of_memory", reason="It took 33 GiB.", winner=None
    )
    store("short", points=[(0.5, 9e5), (0.7, 8e5)], status="below_gate", winner=None)
    store("fast", points=[(0.5, 9000), (0.81, 500)], winner=2)
    result = report()
    [board] = result.boards
    assert ranks(board) == [(1, "fast"), (2, "slow"), (None, "short"), (None, "died")]
    assert [entry["queries_per_s"] for entry in board["entries"]] == [500, 100, 8e5, None]
    assert "died: It took 33 GiB." in result.text


def test_equal_scores_share_a_rank_whatever_their_speed(store, report):
    store("quick but inexact", "sift1m", [(0.9, 9000)], score=69.3)
    store("exact", "sift1m", [(1, 300)], score=100)
    store("exact and quick", "sift1m", [(1, 900)], score=100)
    expected = [(1, "exact and quick"), (1, "exact"), (3, "quick but inexact")]
    assert ranks(report().boards[0]) == expected


def test_transforms_are_ranked_by_reward_and_only_on_the_same_queries(store, report):
    store("fair", "multilingual", reward=0.4)
    store("good", "multilingual", reward=0.9)
    store("fitted", "multilingual", edit=lambda r: r["details"].update(basis="possibly_fitted"))
    assert list(map(ranks, report().boards)) == [[(1, "good"), (2, "fair")], [(1, "fitted")]]


@pytest.mark.parametrize(
    "edit",
    [
        lambda r: r["machine"].update(cpu="another"),
        lambda r: r["machine"].update(cpus=96),
        lambda r: r.update(runner="docker"),
        lambda r: r["data"]["hashes"].update(queries="sha256:0"),
        lambda r: r["rules"]["scoring"].update(recall_gate=0.5),
        lambda r: r["options"].update(timeout_s=5),
        lambda r: r["stages"][0]["limits"]["memory_bytes"].update(asked=1 << 30),
        lambda r: r["stages"][0]["limits"]["swap_bytes"].update(enforced=True),
    ],
)
def test_runs_under_other_conditions_are_not_ranked_together(store, report, edit):
    store("one")
    store("other", edit=edit)
    boards = report().boards
    assert sorted(map(ranks, boards)) == [[(1, "one")], [(1, "other")]]
    assert boards[0]["title"] != boards[1]["title"]


def test_runs_share_a_board_on_other_cpus_but_not_on_cpus_of_another_shape(store, report):
    def on(*cpus):
        whole = {"numbers": [0, 2], "cores": 2, "slow_cores": 0, "caches": 1, "nodes": 1}

        def edit(record):
            for stage, own in zip(record["stages"], cpus, strict=False):
                stage["cpus"] = whole | {"sockets": 1} | own

        return edit

    store("first", edit=on({}, {}))
    store("second", edit=on({"numbers": [4, 6]}))
    store("siblings", edit=on({"cores": 1}))
    store("spread", edit=on({"sockets": 2}))
    store("resumed", edit=on({}, {"slow_cores": 1}))
    store("unrecorded")
    boards = report().boards
    assert sorted(name for _, name in ranks(boards[0])) == ["first", "second"]
    assert len({board["title"] for board in boards}) == 5


def test_self_timed_runs_share_the_table_and_the_chart_but_not_the_ranks(store, report):
    store("claims much", points=[(0.9, 9000)], self_timed=True)
    store("claims little", points=[(0.9, 10)], self_timed=True)
    store("measured", points=[(0.9, 1000)])
    result = report()
    [board] = result.boards
    assert ranks(board) == [(1, "measured"), (1, "claims much"), (2, "claims little")]
    assert [entry["timing"] == "by the host" for entry in board["entries"]] == [True, False, False]
    assert "S1     claims much" in result.text and "S marks" in result.text
    page = (result.out / "report.html").read_text()
    assert page.count('class="curve claimed"') == 2 and page.count('class="series s0 first"') == 1
    assert " first" not in page.partition('<tr class="series s1')[2][:10]


def test_many_boards_get_an_overview_with_the_winners_first(store, report):
    def on_tier(tier):
        return lambda record: record["rules"]["scoring"].update(tier=tier)

    for name in ("lost", "lost too"):
        store(name, "sift1m", edit=on_tier("balanced"), status="below_gate", score=0)
    store("<b>won", "sift1m", edit=on_tier("high_recall"), score=70)
    store("fast")
    result = report()
    assert [board["title"] for board in result.boards] == [
        "laion-task1 on base",
        "sift1m on base (tier high_recall)",
        "sift1m on base (tier balanced)",
    ]
    last_lines = [line.split() for line in result.text.splitlines() if " of " in line][-2:]
    assert [line[5:] for line in last_lines] == [
        ["1", "of", "1", "<b>won", "score", "70.00"],
        ["0", "of", "2", "nobody"],
    ]
    page = (result.out / "report.html").read_text()
    assert 'id="overview"' in page and "<b>" not in page


def test_a_run_that_failed_before_its_first_stage_joins_its_rivals(store, report):
    store("unbuilt", points=[], status="crashed", stages=[], winner=None)
    store("built")
    assert list(map(ranks, report().boards)) == [[(1, "built"), (None, "unbuilt")]]


def test_impossible_times_get_no_rank_and_displace_nobody(store, report):
    claims = ["Probe 1 claims 1e-09 s."]
    store("instant", points=[(0.9, 1e9)], self_timed=True, impossible_claims=claims)
    store("honest", self_timed=True)
    result = report()
    assert list(map(ranks, result.boards)) == [[(1, "honest"), (None, "instant")]]
    assert result.boards[0]["entries"][1]["verdict"] == "passed, self-timed, impossible times"
    page = (result.out / "report.html").read_text()
    assert claims[0] in result.text and claims[0] in page and "width: 100.0%" in page


def test_a_run_named_twice_is_listed_once(store, report):
    folder = store("once")
    assert ranks(report(folder, folder / "run.json", folder.parent).boards[0]) == [(1, "once")]


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("\t-2", r"\t-2"),
        ("007", "'007"),
        ("a;=1+1", "a;'=1+1"),
        ('naïve, "索引"', 'naïve, "索引"'),
    ],
)
def test_a_name_stays_text_in_a_spreadsheet(store, report, name, written):
    store(name)
    result = report()
    with (result.out / "report.csv").open(encoding="utf-8-sig", newline="") as file:
        [row] = csv.DictReader(file)
    assert (row["submission"], float(row["recall"])) == (written, 0.9)
    assert ranks(result.boards[0]) == [(1, name)]


def test_a_name_stays_text_on_the_terminal(store, report):
    store("[red]\x1b[2J", status="crashed", reason="\x1b]0;title\x07")
    text = report().text
    assert r"[red]\x1b[2J" in text
    assert "\x1b" not in text


def test_figures_that_are_not_finite_are_left_out(store, report):
    store("odd", points=[(float("nan"), 10), (0.9, float("inf"))], buildtime=float("inf"))
    [entry] = report().boards[0]["entries"]
    assert (entry["recall"], entry["buildtime_s"]) == (None, None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "Invalid JSON"),
        ("[" * 100_000, "Invalid JSON"),
        ("{}", "task: Field required"),
        (json.dumps({"format_version": 2}), "upgrade nearproof"),
        (" " * (17 << 20), "too large"),
    ],
    ids=["empty", "deep", "other", "newer", "huge"],
)
def test_a_file_that_is_no_record_is_named(tmp_path, report, content, cause):
    (tmp_path / "run.json").write_text(content)
    result = report(tmp_path)
    assert result.status == 2
    assert "run.json" in result.text
    assert cause in result.text


def test_the_pareto_front_drops_what_is_beaten_on_both_axes():
    points = [(0.5, 90), (0.6, 100), (0.8, 40), (0.8, 50), (0.7, 50), (0.9, 10)]
    assert pareto_front(points) == [(0.6, 100), (0.8, 50), (0.9, 10)]


@pytest.mark.parametrize(
    ("options", "mark"), [({"recheck": False}, "not rechecked"), ({"probes": [1]}, "chosen probes")]
)
def test_a_pass_under_laxer_options_is_marked(store, report, options, mark):
    store("lax", options=options)
    assert mark in report().text


def lapped(median_s, spread=1.06):
    laps = {
        "median_querytime": median_s,
        "querytime_interval": [median_s / spread, median_s * spread],
    }
    return lambda record: record["probes"][0].update(laps)


def test_runs_are_ranked_by_their_medians_and_share_a_rank_where_intervals_overlap(store, report):
    store("lucky", points=[(0.9, 9000)], edit=lapped(0.25))
    store("twin", edit=lapped(0.21))
    store("best", edit=lapped(0.2))
    result = report()
    assert ranks(result.boards[0]) == [(1, "best"), (1, "twin"), (3, "lucky")]
    lucky = result.boards[0]["entries"][2]
    figures = [
        lucky[key] for key in ("querytime_s", "queries_per_s", "interval_low", "interval_high")
    ]
    assert figures == pytest.approx([0.25, 800, 800 / 1.06, 848])
    assert "755 to 848" in result.text


def test_shared_ranks_follow_their_definition():
    rng = random.Random(4)
    for _ in range(200):
        middles = sorted((rng.randrange(20) for _ in range(12)), reverse=True)
        intervals = [(m - rng.randrange(3), m + rng.randrange(4)) for m in middles]
        expected, left = {}, list(range(12))
        while left:
            level = [n for n in left if intervals[n][1] >= intervals[left[0]][0]]
            expected |= dict.fromkeys(level, len(expected) + 1)
            left = [n for n in left if n not in level]
        assert share_ranks(intervals) == [expected[n] for n in range(12)]


@pytest.mark.parametrize("shape", ["one rank", "a board each", "a board for each failure"])
def test_the_work_of_a_report_grows_as_the_runs_do(store, report, shape):
    def add(numbers):
        for number in numbers:
            cpu = {"cpu": "same" if shape == "one rank" else f"model {number}"}
            status = "crashed" if "failure" in shape else "ok"
            store(f"entry {number}", status=status, edit=lambda r, c=cpu: r["machine"].update(c))

    def calls():
        count = 0

        def see(frame, event, _):
            nonlocal count
            count += event == "call" and frame.f_globals.get("__name__", "").startswith("nearproof")

        sys.setprofile(see)
        try:
            assert report().status == 0
        finally:
            sys.setprofile(None)
        return count

    add(range(4))
    report()  # imports
    counts = [calls()]
    for numbers in (range(4, 12), range(12, 20)):
        add(numbers)
        counts.append(calls())
    assert counts[2] - counts[1] < 1.005 * (counts[1] - counts[0])


@pytest.mark.parametrize("name", ["report.html", "report.csv", "report.json"])
def test_a_report_replaces_only_an_earlier_one(store, report, name):
    store("first")
    out = report().out
    store("second")
    assert len(report().boards[0]["entries"]) == 2
    (out / name).write_text('{"boards": "of my own"}')
    before = {path: path.read_bytes() for path in out.iterdir()}
    store("third")
    refused = report()
    assert refused.status == 2 and f"{name} is no report of nearproof's" in refused.text
    assert {path: path.read_bytes() for path in out.iterdir()} == before
