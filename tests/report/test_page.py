"""The page as Chromium lays it out."""

import json

import pytest

MIB = 1 << 20


def test_the_page_loads_nothing_and_shows_strangers_text_as_text(browser, store, report):
    name = "</title></svg><img src=x><script>document.title=1</script>"
    store(name, notes=[name], edit=lambda r: r["probes"][0].update(params={name: name}))
    store("failed", status="timeout", reason=name, winner=None)
    browser.open(report().page)
    assert len(browser.seen("Network.requestWillBeSent")) == 1
    assert browser.seen("Log.entryAdded") == []
    assert browser.boxes("img, script") == []
    assert [box["text"] for box in browser.boxes(".entry, .why")] == [name, "failed", name]


def test_probes_lie_on_their_side_of_the_gate_and_failures_are_off_the_front(
    browser, store, report
):
    store("a", points=[(0.6, 10_000), (0.9, 1000), (0.95, 100)], winner=2)
    store("cheat", points=[(0.99, 1e6)], status="violation", winner=None)
    browser.open(report().page)
    short, long = browser.boxes(".speed .s0 .probe")
    [counted], [gate], [front] = (browser.boxes(f"svg .{s}") for s in ("counted", "gate", "front"))
    assert short["cx"] < gate["cx"] < counted["cx"] < long["cx"]
    assert counted["cy"] == pytest.approx((short["cy"] + long["cy"]) / 2, abs=1)
    assert (front["top"], front["right"]) == pytest.approx((short["cy"], long["cx"]), abs=1)


@pytest.mark.parametrize(
    ("recall", "ms", "region"),
    [(0.999, 1, "dominates"), (0.9, 1, "frontier"), (0.9, 5, "tradeoff"), (0.9, 7, "short")],
)
def test_a_scored_probe_lies_in_its_region(browser, store, report, recall, ms, region):
    store("a", "sift1m", [(recall, 1000 / ms)])
    browser.open(report().page)
    [dot] = browser.boxes(".regions .counted")
    under = browser.value(
        f"document.elementsFromPoint({dot['cx']}, {dot['cy']}).map(e => e.getAttribute('class'))"
    )
    assert next(c for c in under if c in ("dominates", "frontier", "tradeoff", "short")) == region


def test_memory_that_peaks_for_an_instant_reaches_the_limit(browser, store, report):
    folder = store(
        "a", edit=lambda r: r["stages"][0]["limits"]["memory_bytes"].update(asked=512 * MIB)
    )
    samples = json.loads((folder / "run.json").read_text())["stages"][0]["memory_samples"]
    rows = (f"{n},{(512 if n == 1234 else 40) * MIB},0\n" for n in range(3000))
    (folder / samples).write_text(f"seconds,anonymous_bytes,cache_bytes\n{''.join(rows)}30")
    browser.open(report().page)
    [area], [limit] = browser.boxes("polyline.anonymous"), browser.boxes("polyline.limit")
    assert area["top"] == pytest.approx(limit["cy"], abs=1)


def test_samples_outside_the_run_are_not_read(tmp_path, store, report):
    (tmp_path / "other.csv").write_text("seconds,anonymous_bytes,cache_bytes\n1,1,1\n2,2,2\n")
    store("a", edit=lambda r: r["stages"][0].update(memory_samples="../../other.csv"))
    assert "Memory over time" not in (report().out / "report.html").read_text()


def test_each_language_has_its_dot(browser, store, report):
    ndcg = {"news": {"en": 0.9, "fr": 0.7, "ja": 0.8}}
    store("a", "multilingual", edit=lambda r: r["details"].update(ndcg=ndcg))
    browser.open(report().page)
    dots = sorted(browser.boxes(".languages circle"), key=lambda dot: dot["cy"])
    assert [dot["text"] for dot in dots] == ["a, en: 0.9000", "a, ja: 0.8000", "a, fr: 0.7000"]


def test_the_page_fits_a_phone(browser, store, report):
    for task in ("sift1m", "laion-task2", "multilingual"):
        store("x" * 100, task)
    browser.open(report().page, width=390)
    assert browser.value("document.documentElement.scrollWidth") <= 390


def test_no_line_passes_above_the_probe_that_counts_and_its_interval_is_drawn(
    browser, store, report
):
    def replaced(record):
        record["probes"][1]["querytime_interval"] = [0.1, 0.4]

    store(
        "a", points=[(0.6, 2000), (0.81, 1000), (0.85, 8000), (0.9, 500)], winner=2, edit=replaced
    )
    browser.open(report().page)
    [counted], [unconfirmed], [curve], [front], [interval] = (
        browser.boxes(f"svg .{s}") for s in ("counted", "unconfirmed", "curve", "front", "interval")
    )
    assert unconfirmed["bottom"] < min(curve["top"], front["top"])
    assert (interval["cx"], interval["cy"]) == pytest.approx((counted["cx"], counted["cy"]), abs=1)
    assert interval["top"] == pytest.approx(curve["top"], abs=1)
    assert "unconfirmed" in browser.boxes("details table")[0]["text"]


@pytest.fixture
def sixty(store, report):
    for n in range(57):
        store(f"team {n}", points=[(0.6, 2e5 * 0.9**n), (0.9, 1e5 * 0.9**n)], winner=2)
    timed = {"querytime_interval": [0.1, 0.3]}
    store("slowed", disturbed=True, edit=lambda r: r["probes"][0].update(timed))
    store("short", points=[(0.7, 50)], status="below_gate", winner=None, reason="It had 0.7.")
    store("died", points=[], status="crashed", winner=None, reason="It raised.")
    return report().page


def test_among_sixty_no_colour_repeats_and_each_line_can_be_found(browser, sixty):
    def styles(selector, key):
        found = f"[...document.querySelectorAll('{selector}')]"
        return browser.value(f"{found}.map(element => getComputedStyle(element).{key})")

    def named():
        return [box["text"] for box in browser.boxes(".who") if box["width"]]

    browser.open(sixty)
    colours = styles(".speed polyline.curve", "stroke")[::-1]
    assert len(set(colours[:9])) == 9 and set(colours[8:]) == {colours[8]}
    assert named() == []
    for pointer, place in ((".names .s41", 41), (".speed .s23 .counted", 23)):
        browser.point_at(pointer)
        opacities = list(map(float, styles(".speed svg .series", "opacity")))[::-1]
        assert [n for n, opacity in enumerate(opacities) if opacity > 0.2] == [place]
        assert named() == [f"team {place}"]


@pytest.mark.parametrize("width", [1280, 390])
def test_the_board_says_who_won_and_why_others_have_no_rank(browser, sixty, width):
    browser.open(sixty, width)
    banner, *rows = browser.value(
        "[...document.querySelectorAll('.winner, .unranked')].map(e => e.innerText.split(/\\s+/))"
    )
    assert " ".join(banner) == "First team 0 queries/s 100,000 57 of 60 ranked"
    slowed, short, died = map(" ".join, rows)
    assert "passed busy machine No rank, because" in slowed
    assert short.endswith("short below gate It had 0.7.") and died.endswith("crashed It raised.")
    assert all(box["right"] <= width for box in browser.boxes(".decides, .why"))
    assert max(box["height"] for box in browser.boxes(".leaderboard bdi")) < 25
    assert min(box["height"] for box in browser.boxes(".speed svg text")) >= 10
