"""Decides what may run with no sandbox on a machine that has no engine: only our own entries."""

from collections.abc import Callable, Iterable
from pathlib import Path

from nearproof.paths import TASKS
from nearproof.runs.kind import submission_path
from nearproof.runs.request import Request
from nearproof.sandbox.engines import NoEngine, choose_runner
from nearproof.sandbox.runner import Runner
from nearproof.spec.git import GitSource
from nearproof.spec.submission import MANIFEST, builtin_baselines

# By name, because people put other people's tasks and entries into a checkout's tasks/ too.
_TASKS = (
    *("sift1m", "multilingual", "laion-task1", "laion-task2", "laion-task3"),
    *("sisap25-task1", "sisap25-task2", "sisap26-task1", "sisap26-task2", "sisap26-task3"),
    *("bigann-filter", "bigann-ood", "bigann-sparse", "bigann-streaming"),
)
_BASELINES = ("faiss-flat", "faiss-hnsw", "faiss-ivf", "faiss-ivfpq", "faiss-lsh", "sparse-exact")
_OURS = (
    *(Path(name, "submission") for name in _TASKS),
    *(Path("baselines", name) for name in _BASELINES),
)


def runner_for(
    name: str | None, requests: Iterable[Request], warn: Callable[[str], None]
) -> Runner:
    """As `choose_runner`, but with no name and no engine, our own entries get the local runner."""
    try:
        return choose_runner(name)
    except NoEngine:
        if name:
            raise
    if foreign := next(filter(None, map(_foreign_part, requests)), None):
        raise NoEngine(
            f"no container engine is here, and {foreign} is not nearproof's own. Install Docker, "
            "Podman or Apptainer. If you trust it with all your files, use --runner local, "
            "which has no sandbox."
        )
    warn("No container engine is here, so this run is local, with no sandbox.")
    return choose_runner("local")


def _foreign_part(request: Request) -> str | None:
    if request.requirements:
        return f"the requirement {request.requirements[0]}"
    if request.index_from:  # no library promises to read a hostile index safely
        return f"the index in {request.index_from}"
    if isinstance(request.submission, GitSource):
        return f"the submission {request.submission}"
    path = submission_path(request)
    found = (path if path.exists() else builtin_baselines().get(str(path), path)).resolve()
    folder = found.parent if found.name == MANIFEST else found
    is_ours = folder in (TASKS.resolve() / name for name in _OURS)
    return None if is_ours else f"the submission {path}"
