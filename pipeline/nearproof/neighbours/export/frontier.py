"""Frontier-CS takes one Python file, and gives it numpy and faiss."""

import ast
import json
import sys
from dataclasses import replace
from pathlib import Path
from string import Template
from textwrap import indent

from nearproof.errors import InputError
from nearproof.neighbours.calls import context_facts
from nearproof.neighbours.driver.indexing import Indexer
from nearproof.neighbours.export.describe import Described, describe
from nearproof.neighbours.export.left_out import left_out
from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.tuning.driver import run_tuning
from nearproof.paths import PACKAGE
from nearproof.progress import Progress
from nearproof.runs.helper_job import SubmissionError
from nearproof.runs.job import Request
from nearproof.runs.kind import submission_path
from nearproof.sandbox.runner import Runner
from nearproof.spec.limits import Overrides, resolve_limits
from nearproof.spec.submission import Params, load_submission

SOLUTION = "solution.py"
_OUR_DESIGN = PACKAGE / "entries" / "fastscan"
_AVAILABLE = {"numpy", "faiss", *sys.stdlib_module_names}
_CONTEXT = """\
import os, pathlib, tempfile, types

settings["context"] = types.SimpleNamespace(
    **{facts!r},
    threads=len(os.sched_getaffinity(0)),
    scratch_dir=pathlib.Path(tempfile.mkdtemp()),
    dataset_path=None,
    dataset_offset_bytes=0,
    progress=lambda what, done, total: None,
)
"""
_UNIT = """\
def _a0_unit(rows):
    import numpy as np

    lengths = np.linalg.norm(np.asarray(rows, float), axis=1, keepdims=True)
    return (rows / np.where(lengths > 0, lengths, 1)).astype(np.float32)


"""


def solution(
    task: NeighbourTask, request: Request, runner: Runner, progress: Progress
) -> tuple[bytes, list[str]]:
    """The submission's code and a class that calls it with the scored probe, and any notes.

    The probe is tuned afresh if there are declared parameters, and either a tier or no probes.
    """
    path = submission_path(request) if request.submission else _OUR_DESIGN
    request = replace(request, submission=path)
    submission, source = load_submission(path)
    if submission.own_code(source):
        raise InputError(f"{path} compiles its own code, and Frontier-CS takes one Python file")
    file = source / submission.file if source.is_dir() else source
    _check_imports(file.read_bytes(), str(file))
    described = describe(request, runner, progress)
    _check_imports(described.code, f"The code that {file} returns")

    probe = submission.probes[0] if submission.probes else None
    notes = left_out(source, [Path(submission.file)])
    if submission.parameters and (request.tier or probe is None):
        tuned = run_tuning(Indexer, request, runner, progress)
        if not tuned.passes:
            raise SubmissionError(tuned.verdict)
        probe = tuned.probes[0].params
        notes += [*tuned.notes, f"Tuned to {json.dumps(probe)}. {tuned.verdict}"]
        notes.append("On the queries that it was tuned on, its recall is optimistic.")
    limits = resolve_limits(task.limits, runner.host(), Overrides())
    facts = context_facts(task, limits, request.seed)
    context = indent(_CONTEXT.format(facts=facts), " " * 8) if described.names_context else ""
    wrapper = _wrapper(described, submission.settings, probe, context, task.metric == "cosine")
    return described.code.rstrip() + wrapper, notes


def _check_imports(code: bytes, what: str) -> None:
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{what} is not valid Python: {error}") from None
    imports = [(n.lineno, a.name) for n in nodes if isinstance(n, ast.Import) for a in n.names]
    froms = (n for n in nodes if isinstance(n, ast.ImportFrom))
    imports += [(n.lineno, "." * n.level + (n.module or "")) for n in froms]
    for line, module in sorted(imports):
        if module.partition(".")[0] not in _AVAILABLE:
            raise InputError(
                f"{what} imports {module} on line {line}, and Frontier-CS takes one file "
                "that needs only numpy, faiss and Python's own library"
            )


def _wrapper(
    described: Described, settings: Params, probe: Params | None, context: str, is_cosine: bool
) -> bytes:
    template = Template(Path(__file__).with_name(f"{SOLUTION}.in").read_text(encoding="utf-8"))
    literals = {"settings": ascii(settings), "probe": ascii(probe)}
    literals |= {name: f"_a0_unit({name})" if is_cosine else name for name in ("xb", "xq")}
    literals["helpers"] = _UNIT if is_cosine else ""
    return template.substitute(literals, class_name=described.class_name, context=context).encode()
