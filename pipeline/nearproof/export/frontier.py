"""Frontier-CS takes one Python file, and gives it numpy and faiss."""

import ast
import json
import sys
from dataclasses import replace
from pathlib import Path
from string import Template
from textwrap import indent

from nearproof.errors import InputError
from nearproof.export.describe import Described, describe
from nearproof.progress import Progress
from nearproof.run.errand import SubmissionError
from nearproof.run.job import Request
from nearproof.runner.base import Runner
from nearproof.spec.limits import Overrides, resolve_limits
from nearproof.spec.search import SearchTask
from nearproof.spec.submission import Params, load_submission
from nearproof.tune.driver import tune

SOLUTION = "solution.py"
_OUR_DESIGN = Path(__file__).with_name("fastscan")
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


def solution(
    task: SearchTask, request: Request, runner: Runner, progress: Progress
) -> tuple[bytes, list[str]]:
    """The submission's code and a class that calls it with the scored probe, and any notes.

    The probe is tuned afresh if there are declared parameters, and either a tier or no probes.
    """
    path = request.submission or _OUR_DESIGN
    request = replace(request, submission=path)
    submission, source = load_submission(path)
    file = source / submission.file if source.is_dir() else source
    _check_imports(file.read_bytes(), str(file))
    described = describe(request, runner, progress)
    _check_imports(described.code, f"The code that {file} returns")

    probe = submission.probes[0] if submission.probes else None
    notes = []
    if submission.parameters and (request.tier or probe is None):
        tuned = tune(request, runner, progress)
        if not tuned.passes:
            raise SubmissionError(tuned.verdict)
        probe = tuned.probes[0].params
        notes = [*tuned.notes, f"Tuned to {json.dumps(probe)}. {tuned.verdict}"]
        notes.append("On the queries that it was tuned on, its recall is optimistic.")
    context = _context(task, request.seed, runner) if described.names_context else ""
    return described.code.rstrip() + _wrapper(described, submission.settings, probe, context), notes


def _check_imports(code: bytes, what: str) -> None:
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{what} is not valid Python: {error}") from None
    imports = [(n.lineno, a.name) for n in nodes if isinstance(n, ast.Import) for a in n.names]
    imports += [
        (n.lineno, "." * n.level + (n.module or "")) for n in nodes if isinstance(n, ast.ImportFrom)
    ]
    for line, module in sorted(imports):
        if module.partition(".")[0] not in _AVAILABLE:
            raise InputError(
                f"{what} imports {module} on line {line}, and Frontier-CS takes one file "
                "that needs only numpy, faiss and Python's own library"
            )


def _context(task: SearchTask, seed: int, runner: Runner) -> str:
    limits = resolve_limits(task.limits, runner.host(), Overrides())
    facts = {
        "metric": task.metric,
        "k": task.k,
        "recall_gate": task.scoring.recall_gate,
        "memory_bytes": limits.memory_bytes,
        "storage_bytes": limits.storage_bytes,
        "seed": seed,
    }
    return indent(_CONTEXT.format(facts=facts), " " * 8)


def _wrapper(described: Described, settings: Params, probe: Params | None, context: str) -> bytes:
    template = Template(Path(__file__).with_name(f"{SOLUTION}.in").read_text(encoding="utf-8"))
    return template.substitute(
        class_name=described.class_name,
        settings=ascii(settings),
        probe=ascii(probe),
        context=context,
    ).encode()
