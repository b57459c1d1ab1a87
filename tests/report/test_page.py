"""The page as Chromium lays it out."""

import itertools
import json
import os
import shutil
import subprocess

import pytest

MIB = 1 << 20
# Chromium takes its DevTools commands on descriptor 3 and answers on 4. No name resolves.
LAUNCH = """exec "$0" --headless --no-sandbox --disable-gpu --disable-background-networking \
    --host-resolver-rules='MAP * ~NOTFOUND' --remote-debugging-pipe --user-data-dir="$1" \
    3<&0 4>&1 </dev/null >/dev/null 2>&1"""
BOXES = """[...document.querySelectorAll(%s)].map(element => {
    const box = element.getBoundingClientRect();
    return {...box.toJSON(), text: element.textContent,
            cx: box.x + box.width / 2, cy: box.y + box.height / 2};
})"""


class Browser:
    def __init__(self, process):
        self.process, self.numbers = process, itertools.count(1)
        self.session, self.events = {}, []
        tab = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Page", "Network", "Log"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        number = next(self.numbers)
        command = {"id": number, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self.read()).get("id") != number:
            self.events.append(message)
        return message["result"]

    def read(self):
        text = bytearray()
        while (byte := self.process.stdout.read(1)) != b"\0":
            assert byte, "Chromium has ended"
            text += byte
        return json.loads(text)

    def open(self, result, width=1280):
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **screen)
        self.events.clear()
        self.call("Page.navigate", url=(result.out / "report.html").as_uri())
        while not self.seen("Page.loadEventFired"):
            self.events.append(self.read())

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def value(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        return reply["result"]["value"]

    def boxes(self, selector):
        return self.value(BOXES % json.dumps(selector))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("there is no chromium")
    command = ["timeout", "120", "sh", "-c", LAUNCH, chromium, tmp_path_factory.mktemp("profile")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Browser(process)  # it ends when its pipe is closed


def test_the_page_loads_nothing_and_shows_strangers_text_as_text(browser, store, report):
    name = "</title></svg><img src=x><script>document.title=1</script>"
    store(name, notes=[name], edit=lambda r: r["probes"][0].update(params={name: name}))
    store("failed", status="timeout", reason=name, winner=None)
    browser.open(report())
    assert len(browser.seen("Network.requestWillBeSent")) == 1
    assert browser.seen("Log.entryAdded") == []
    assert browser.boxes("img, script") == []
    assert [box["text"] for box in browser.boxes(".entry")] == [name, f"failed{name}"]


def test_probes_lie_on_their_side_of_the_gate_and_failures_are_off_the_front(
    browser, store, report
):
    store("a", points=[(0.6, 10_000), (0.9, 1000), (0.95, 100)], winner=2)
    store("cheat", points=[(0.99, 1e6)], status="violation", winner=None)
    browser.open(report())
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
    browser.open(report())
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
    browser.open(report())
    [area], [limit] = browser.boxes("polyline.anonymous"), browser.boxes("polyline.limit")
    assert area["top"] == pytest.approx(limit["cy"], abs=1)


def test_samples_outside_the_run_are_not_read(tmp_path, store, report):
    (tmp_path / "other.csv").write_text("seconds,anonymous_bytes,cache_bytes\n1,1,1\n2,2,2\n")
    store("a", edit=lambda r: r["stages"][0].update(memory_samples="../../other.csv"))
    assert "Memory over time" not in (report().out / "report.html").read_text()


def test_each_language_has_its_dot(browser, store, report):
    ndcg = {"news": {"en": 0.9, "fr": 0.7, "ja": 0.8}}
    store("a", "multilingual", edit=lambda r: r["details"].update(ndcg=ndcg))
    browser.open(report())
    dots = sorted(browser.boxes(".languages circle"), key=lambda dot: dot["cy"])
    assert [dot["text"] for dot in dots] == ["a, en: 0.9000", "a, ja: 0.8000", "a, fr: 0.7000"]


def test_the_page_fits_a_phone(browser, store, report):
    for task in ("sift1m", "laion-task2", "multilingual"):
        store("x" * 100, task)
    browser.open(report(), width=390)
    assert browser.value("document.documentElement.scrollWidth") <= 390


def test_no_line_passes_above_the_probe_that_counts_and_its_interval_is_drawn(
    browser, store, report
):
    def replaced(record):
        record["probes"][1]["querytime_interval"] = [0.1, 0.4]

    store(
        "a", points=[(0.6, 2000), (0.81, 1000), (0.85, 8000), (0.9, 500)], winner=2, edit=replaced
    )
    browser.open(report())
    [counted], [unconfirmed], [curve], [front], [interval] = (
        browser.boxes(f"svg .{s}") for s in ("counted", "unconfirmed", "curve", "front", "interval")
    )
    assert unconfirmed["bottom"] < min(curve["top"], front["top"])
    assert (interval["cx"], interval["cy"]) == pytest.approx((counted["cx"], counted["cy"]), abs=1)
    assert interval["top"] == pytest.approx(curve["top"], abs=1)
    assert "unconfirmed" in browser.boxes("details table")[0]["text"]
