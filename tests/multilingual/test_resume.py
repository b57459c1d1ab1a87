from dataclasses import replace

from nearproof.paths import TASKS
from nearproof.runs.job import Request, execute
from nearproof.sandbox.engines.local import LocalRunner


def test_a_resumed_run_keeps_its_fit_and_the_candidates(dataset, tmp_path):
    steps = []

    def interrupt_once(what, done, total):
        steps.append(what)
        if steps.count("Starting the verify stage") == 1 and "verify" in what:
            raise KeyboardInterrupt

    ours = TASKS / "multilingual/submission"
    request = Request("multilingual", tmp_path / "out", str(dataset), submission=ours)
    assert execute(request, LocalRunner(), interrupt_once).record.status == "interrupted"
    record = execute(replace(request, resume=True), LocalRunner(), interrupt_once).record
    assert (record.status, steps.count("Starting the fit stage")) == ("ok", 1)
    assert [stage.name for stage in record.stages] == ["fit", "verify", "audit"]
    assert max(candidate.quality for candidate in record.probes[1:]) > 0.8
