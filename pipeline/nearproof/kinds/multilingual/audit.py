"""The two audits: ours of whether a transform is frozen, and an organiser's of how it was made."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, computed_field

from nearproof.errors import InputError
from nearproof.kinds.multilingual.pools import Floats, Vectors
from nearproof.kinds.multilingual.record import MultilingualJob
from nearproof.kinds.multilingual.rules import MultilingualTask, OrganiserAudit
from nearproof.kinds.multilingual.verifier import Transform, Verification, open_transform
from nearproof.runs.snapshot import walk
from nearproof.sandbox.outcome import Failure
from nearproof.spec.document import read_mapping, validate

SAMPLES_PER_LANGUAGE = 4
_ODD_BATCH = 7

Check = Literal["files", "folder", "inputs", "repetition", "order", "batch", "history", "state"]
Outcome = Literal["passed", "failed", "broken", "not_run"]


class Audit(BaseModel):
    """The `audit` of run.json. A verdict that is bad stays bad, whatever is checked after it."""

    integrity: Outcome = "not_run"
    organiser: Outcome = "not_run"
    checks: dict[Check, bool] = {}
    findings: list[str] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def provisional(self) -> bool:
        """Whether the reward still waits for an organiser's verdict."""
        return (self.integrity, self.organiser) == ("passed", "not_run")

    def check(self, name: Check, holds: bool, otherwise: str) -> None:
        if not holds and self.checks.get(name, True):
            self.integrity = "failed"
            self.findings.append(otherwise)
        self.checks[name] = holds and self.checks.get(name, True)

    def require_regular_files(
        self, folder: Path, skip: Callable[[Path], bool] | None = None
    ) -> None:
        """Raises `Failure`, because a folder that is not all files is not even run."""
        odd = next((path for path in walk(folder, skip) if not _is_regular(path)), None)
        what = "a symlink" if odd and odd.is_symlink() else "not a regular file"
        finding = f"The submission's {odd and odd.relative_to(folder)} is {what}."
        self.check("files", odd is None, finding)
        if odd:
            raise Failure("violation", finding)

    def hear_organiser(self, path: Path, submission_sha256: str) -> None:
        try:
            heard = validate(OrganiserAudit, read_mapping(path), path)
            if heard.submission_sha256 not in (None, submission_sha256):
                raise InputError(f"{path} is about another submission than {submission_sha256}")
        except InputError as error:
            self.organiser = "broken"
            self.findings.append(f"The organiser's audit is broken: {error}.")
            return
        self.organiser = "passed" if heard.verdict == "accept" else "failed"
        if self.organiser == "failed":
            reason = " ".join((heard.reason or "no reason given").split()).rstrip(".")
            self.findings.append(f"The organiser rejected the submission: {reason}.")

    def examine(
        self,
        task: MultilingualTask,
        job: MultilingualJob,
        name: str,
        folder: Path,
        verified: Verification,
    ) -> None:
        """Asks a fresh process for all that the verifier got, and for a sample in several ways."""
        inputs = Vectors.join(vectors for vectors, _ in verified.answered)
        outputs = np.concatenate([output for _, output in verified.answered])
        wrote = verified.wrote_inputs
        try:
            with open_transform(task, job, name, folder) as transform:
                job.progress("Auditing the transform", 0, None)
                allowed_s = job.limits.search_timeout_s + len(inputs) * task.query_timeout_s
                transform.stage.restart_clock(allowed_s)
                self._compare(transform, inputs, outputs, task.tolerance)
                wrote |= transform.wrote_inputs
        except Failure as failure:
            if failure.machine_fault:
                raise
            self.integrity = "broken"
            self.findings.append(f"The integrity audit broke. {failure}")
        self.check("inputs", not wrote, "The transform wrote to its inputs.")
        if self.integrity == "not_run":
            self.integrity = "passed"

    def _compare(
        self, transform: Transform, inputs: Vectors, verified: Floats, tolerance: float
    ) -> None:
        def agree(name: Check, cause: str, one: Floats, other: Floats) -> None:
            gap = float(np.linalg.norm(one - other, axis=1).max())
            moved = f"one moved by an L2 distance of {gap:.3g}, and the limit is {tolerance:g}"
            self.check(name, gap <= tolerance, f"Outputs depend on {cause}: {moved}.")

        random = np.random.default_rng()  # unseeded, so that no entry can know the sample
        order = random.permutation(len(inputs))
        rows = [
            order[inputs.languages[order] == code][:SAMPLES_PER_LANGUAGE]
            for code in np.unique(inputs.languages)
        ]
        sample = inputs[random.permutation(np.concatenate(rows))]
        first = transform(sample)
        # Taken only now, so that weights loaded on a language's first use do not count as learning.
        state = transform.fingerprint()
        agree("repetition", "how often they are asked for", first, transform(sample))
        agree("order", "the order within a batch", first, transform(sample[::-1])[::-1])
        for batch in (1, _ODD_BATCH):
            agree("batch", "the rest of the batch", first, transform(sample, batch))
        agree("history", "what came before", verified, transform.shuffled(inputs, random))
        learnt = "What `load` returned changed as the transform was used."
        self.check("state", transform.fingerprint() == state, learnt)


def hash_folder(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(walk(folder)):
        digest.update(bytes(path.relative_to(folder)) + b"\0")
        if _is_regular(path) and path.is_file():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _is_regular(path: Path) -> bool:
    return not path.is_symlink() and (path.is_file() or path.is_dir())
