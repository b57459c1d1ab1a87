import json
import re

import pytest

NEVER_DELETES = """
def delete(self, ids): pass
def insert(self, xb, ids): self.xb, self.ids = np.vstack([self.xb, xb]), np.append(self.ids, ids)
"""


def test_explain_covers_every_search_and_names_deleted_rows(run, submit, nearproof, stream):
    job = run(submit(NEVER_DELETES), recheck=False)
    result = nearproof("explain", job.out, "--worst=50")
    assert result.exit_code == 0, result.output
    official = job.record.probes[0].official
    counts = json.loads((job.out / "explain.json").read_text())["queries_by_hits"]
    assert sum(counts) == 6 * len(stream.queries) and official.recall < 0.9
    assert sum(n * count for n, count in enumerate(counts)) / 6000 == pytest.approx(official.recall)
    by_search = result.stdout.partition("Recall along the runbook")[2]
    shown = re.findall(r"^\d +(\d\.\d{4})", by_search, re.M)
    assert shown == [f"{step.recall:.4f}" for step in official.steps]
    assert "(deleted)" in result.stdout
