import json
import subprocess
from datetime import UTC, datetime

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

from nearproof.cli import main
from nearproof.progress import silent
from nearproof.tools.challenge.file import load_challenge
from nearproof.tools.challenge.publishing import site_of

EXACT = """
import numpy as np
class Exact:
    def __init__(self, dim, context):
        self.context = context
    def add(self, xb):
        self.xb = np.array(xb)
    def search(self, xq, k, **probe):
        distances = np.linalg.norm(xq[:, None] - self.xb, axis=2)
        return np.sort(distances)[:, :k], np.argsort(distances)[:, :k]
"""
TASK = {
    "name": "near",
    "metric": "l2",
    "k": 5,
    "limits": {"cpus": 1, "memory": "1g", "build_timeout": "5m", "search_timeout": "5m"},
    "scoring": {"rule": "fastest_at_gate", "recall_gate": 0.9},
}


class Contest:
    """A challenge's folder, with the teams' repositories beside it."""

    exact = EXACT
    wrong = EXACT.replace("np.argsort(distances)", "np.argsort(-distances)")

    def __init__(self, top):
        self.top, self.home, self.phases = top, top / "our contest", []
        random = np.random.default_rng(0)
        for name, rows in (("data/base", 300), ("data/queries", 20), ("private/queries", 25)):
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            np.save(self.home / name, random.normal(size=(rows, 8)).astype(np.float32))
        self.write("tasks/near.yaml", json.dumps(TASK))

    def write(self, name, text):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)

    def phase(self, name, column=None, **keys):
        """Adds or changes one."""
        if name not in [phase["name"] for phase in self.phases]:
            queries = f"{'private' if keys.get('private') else 'data'}/queries.npy"
            task = {"task": "tasks/near.yaml", "dataset": "data/base.npy", "queries": queries}
            self.phases.append({"name": name, "deadline": "2999-01-01T00:00Z", "tasks": [task]})
        [phase] = [phase for phase in self.phases if phase["name"] == name]
        phase |= keys
        phase["tasks"][0] |= column or {}
        self.save()

    def save(self):
        document = {"title": "A contest", "publish_code": True, "phases": self.phases}
        self.write("challenge.yaml", yaml.safe_dump(document))

    def close(self, *names):
        deadline = datetime.now(UTC).isoformat()
        for name in names:
            self.phase(name, deadline=deadline)

    def git(self, folder, *words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", "-C", folder, *identity, *words]
        return subprocess.check_output(command, text=True).strip()

    def commit(self, name, files, file=""):
        """Returns its address."""
        (folder := self.top / name).mkdir(exist_ok=True)
        self.git(folder, "-c", "init.defaultBranch=main", "init", "-q")
        for path, text in files.items():
            (folder / path).write_text(text)
        self.git(folder, "add", ".")
        self.git(folder, "commit", "-qm", "An entry", "--date=2001-01-01T00:00:00Z")
        address = f"git+{folder.as_uri()}@{self.git(folder, 'rev-parse', 'HEAD')}"
        return address + f"#subdirectory={file}" * bool(file)

    def solution(self, name, code=EXACT):
        return self.commit(name, {"entry.py": code}, "entry.py")

    def enter(self, team, *entries, authors=()):
        document = {"authors": list(authors), "entries": list(entries)}
        self.write(f"teams/{team}/team.yaml", yaml.safe_dump(document))

    def command(self, verb, *options, status=0):
        words = ["challenge", verb, str(self.home), *map(str, options)]
        result = CliRunner().invoke(main, words)
        assert result.exit_code == status, result.output
        return result.output

    def judge(self, status=0):
        return self.command("judge", "--runner=local", status=status)

    def receipts(self, team):
        return yaml.safe_load((self.home / f"ledger/teams/{team}.yaml").read_text())["receipts"]

    def entries(self, phase=0, task=0):
        site = site_of(load_challenge(self.home), silent)
        return {entry.team: entry for entry in site.phases[phase].rounds[task].entries}


@pytest.fixture
def contest(tmp_path):
    contest = Contest(tmp_path)
    contest.phase("open")
    return contest
