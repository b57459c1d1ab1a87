import numpy as np

from nearproof.data.prepare import content_hash
from nearproof.errors import InputError
from nearproof.runs.folder import SUBMITTED
from nearproof.runs.kind import Data, Kind, Submitted
from nearproof.runs.ranking import Rule
from nearproof.runs.record import DataRecord, RunRecord
from nearproof.sandbox.guest.channel import Message
from nearproof.spec.task import Task


class ToyTask(Task):
    least_hits: int


class ToyRecord(RunRecord):
    hits: int | None = None

    def figures(self):
        return {"hits": self.hits}

    def repeatable(self):
        return {"The number of hits": self.hits}


class ToyKind(Kind):
    rules, record = ToyTask, ToyRecord

    def load_data(self, task, request, progress, **more):
        rows = np.load(request.dataset)
        facts = {"rows": len(rows), "dim": rows.shape[1], "queries": len(rows), "is_demo": False}
        source, hashes = {"dataset": request.dataset}, {"rows": content_hash([rows])}
        return Data(DataRecord(label="rows", source=source, hashes=hashes, **facts))

    def read_submission(self, path):
        if not (path / "guess.py").is_file():
            raise InputError(f"{path} has no guess.py")
        return Submitted(path)

    def stages(self, task):
        return {"guess": {"submission": False}}

    def drive(self, task, job):
        job.set_limits()
        job.record.data = self.load_data(task, job.request, job.progress).record
        source = self.read_submission(job.submission.path).source
        job.submission.take(source.name, source, [])
        job.prepare([])
        rows = np.load(job.request.dataset)
        mounts = job.mounts("guess", submission=job.out / SUBMITTED)
        with job.stage("guess", "toy.guest", job.limits.search_timeout_s, mounts) as stage:
            asked = Message("guess", {"folder": stage.paths["submission"]}, {"rows": rows})
            sums = stage.request(asked).arrays["sums"]
        hits = job.record.hits = int((sums == rows.sum(axis=1)).sum())
        job.conclude(hits >= task.least_hits, f"It guessed {hits} sums.")

    def ranking(self, task):
        columns = {"hits": ("sums guessed", "{:.0f}".format)}
        return Rule("Ranked by sums guessed.", "hits", "hits", ("hits",), own_columns=columns)


TOY = ToyKind()
