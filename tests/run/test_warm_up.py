"""Building inside the first search gains nothing."""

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
