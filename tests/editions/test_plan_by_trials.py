import json

import numpy as np


def test_a_graph_is_projected_from_two_runs(nearproof):
    rows = np.random.default_rng(0).normal(size=(4000, 16)).astype(np.float32)
    np.save("rows.npy", rows / np.linalg.norm(rows, axis=1, keepdims=True))
    words = "--dataset=rows.npy", "--runner=local", "--rows=400K", "--json"
    said = nearproof("plan", "sisap26-task1", *words, status=None)
    plan = json.loads(said[said.index("{") :])
    needs = {name: need["projected"] for name, need in plan["needs"].items()}
    assert (plan["trial"], plan["reaches_gate"]) == ("runs on 1,000 and 4,000 rows of rows", True)
    assert needs["disk_bytes"] >= 400_000 * 16 * 8
    assert needs["probe_at_gate_s"] > needs["build_s"] > 0
