"""Building inside the first search gains nothing."""

import pytest

from nearproof.spec.task import find_task

LAZY = """
    def search(self, xq, k):
        print("timed" if isinstance(xq.base, __import__("mmap").mmap) else "untimed")
        time.sleep(self.__dict__.setdefault("training_s", {}))
        self.training_s = 0
        return super().search(xq, k)
"""


def test_the_scored_probe_of_sift1m_is_the_first_search_of_all(run, submit):
    result = run(submit(LAZY.format(0.7), saves=True), recheck=False)
    assert result.log.split()[0] == "timed"
    assert result.probes[0]["querytime"] >= 0.7


def test_elsewhere_a_long_warm_up_counts_as_building(run, submit):
    result = run(submit(LAZY.format(1), saves=True), "laion-task1", recheck=False)
    assert result.log.split()[0] == "untimed"
    assert result.buildtime > 0.6 > result.probes[0]["querytime"]


def test_a_warm_up_cannot_stretch_the_builds_time_limit(run, submit, tmp_path):
    text = find_task("laion-task1").read_text().replace("build_timeout: 12h", "build_timeout: 3s")
    (tmp_path / "short.yaml").write_text(text)
    result = run(submit(LAZY.format(4), saves=True), str(tmp_path / "short.yaml"))
    assert (result.status, "With its warm-ups" in result.reason) == ("timeout", True)


@pytest.mark.parametrize(
    ("limit", "shorter", "reason"),
    [
        ("build_timeout: 1h", "build_timeout: 4s", "With its warm-ups and loading"),
        ("total_timeout: 1h", "total_timeout: 8s", "The recheck stage ran past"),
    ],
)
def test_a_lap_has_no_more_time_to_load_than_the_run_had(
    run, submit, tmp_path, limit, shorter, reason
):
    late = f"""
    def probes(self): return [{{"n": 1}}, {{"n": 2}}]
    def search(self, xq, k, n): time.sleep(0.2 * (n == 1)); return super().search(xq, k)
    @classmethod
    def load(cls, folder, xb, context):
        time.sleep({6 if "build" in limit else 60} * ("recheck" in os.getcwd()))
        return super().load(folder, xb, context)
    """
    (tmp_path / "short.yaml").write_text(
        find_task("sisap26-task2").read_text().replace(limit, shorter)
    )
    result = run(submit(late, saves=True), str(tmp_path / "short.yaml"))
    assert (result.status, reason in result.reason) == ("timeout", True), result.reason
