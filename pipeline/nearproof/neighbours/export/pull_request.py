"""big-ann-benchmarks takes a pull request with one folder, neurips23/TRACK/NAME."""

import json
import re
import shlex
from pathlib import Path, PurePosixPath
from string import Template

import yaml

from nearproof.neighbours.calls import chosen_probes
from nearproof.neighbours.export.describe import describe
from nearproof.neighbours.export.repository import ENTRY, write_entry
from nearproof.neighbours.export.standalone import CODE
from nearproof.neighbours.rules import NeighbourTask
from nearproof.runs.export import checked, drafted
from nearproof.runs.kind import Exported, ExportOrder
from nearproof.runs.library import library_hash
from nearproof.sandbox.images.context import read_sources
from nearproof.spec.harnesses.big_ann import RANKED, TOP, track_of
from nearproof.spec.submission import Params, Submission

_SOURCES = "library"
_ENGINE_SOURCES = ("CMakeLists.txt", "requirements/build.txt", "pipeline/native/")
_ENGINE = """
COPY {sources}/requirements/build.txt {sources}/CMakeLists.txt /source/
COPY {sources}/pipeline/native /source/pipeline/native
RUN python3.11 -m venv /opt/tools && export PATH=/opt/tools/bin:$PATH \\
    && pip install --require-hashes --requirement /source/build.txt \\
    && cmake -S /source -B /build -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_COMPILER=g++-12 \\
        -DPython_EXECUTABLE=/opt/tools/bin/python -Dnanobind_ROOT="$(python -m nanobind --cmake_dir)" \\
    && cmake --build /build && cmake --install /build --strip --prefix /opt/nearproof/pipeline
"""  # noqa: E501


def export_pull_request(task: NeighbourTask, order: ExportOrder) -> Exported:
    track = track_of(task.model_dump(by_alias=True))
    with drafted(order.out) as draft:
        submission, notes = write_entry(task, order.request, draft / ENTRY)
        name = "_".join(re.findall("[a-z0-9]+", submission.name.lower())) or "entry"
        place = PurePosixPath(TOP, track, name)
        (draft / place).mkdir(parents=True)
        (draft / ENTRY).rename(draft / place / ENTRY)
        probes: list[Params] = [{"params": params} for params in submission.probes or [{}]]
        if not submission.probes and track != "streaming":
            probes = _numbered(task, order) or probes
        chosen = list(chosen_probes(probes, order.request.probes).values())
        needs_engine = library_hash(draft / place / ENTRY) is not None
        files = _files(place, submission, chosen, needs_engine)
        for path, content in files.items():
            (draft / place / path).parent.mkdir(parents=True, exist_ok=True)
            (draft / place / path).write_bytes(content)
    notes.append(f"For the pull request, copy the folder to {place} in a checkout.")
    return checked(order, order.out / place, notes)


def _numbered(task: NeighbourTask, order: ExportOrder) -> list[Params]:
    """Those of a class's `probes()` are known only once it is built, so they go by number."""
    if not describe(order.request, order.runner, order.progress).has_probes:
        return []
    return [{"probe": number} for number in range(1, task.scoring.max_probes + 1)]


def _files(
    place: PurePosixPath, submission: Submission, probes: list[Params], needs_engine: bool
) -> dict[str, bytes]:
    track, name = place.parts[1:]
    is_streaming, sources = track == "streaming", f"{place}/{_SOURCES}"
    # The harness replays a runbook on the same index for each query setting.
    builds, searches = (probes, []) if is_streaming else ([{}], probes)
    group = {"args": json.dumps(builds), "query-args": json.dumps(searches)}
    algorithm = {
        "docker-tag": "-".join(place.parts),
        "module": ".".join([*place.parts, "adapter"]),
        "constructor": "Adapter",
        "base-args": ["@metric", "@count"],
        "run-groups": {"base": group},
    }
    lines = ["printf", "%s\\n", *submission.requirements]
    install = f"{shlex.join(lines)} > .requirements.txt && pip install -r .requirements.txt"
    commands = [["sh", "-c", install] * bool(submission.requirements), submission.build]
    values = {
        "place": place,
        "sources": sources,
        "track": track,
        "name": name,
        "dataset": RANKED[track],
        "more": " --runbook_path neurips23/runbooks/final_runbook.yaml" * is_streaming,
        "base": "Streaming" if is_streaming else "Searching",
        "engine": _ENGINE.format(sources=sources) * needs_engine,
        "own": "".join(f"RUN {json.dumps(command)}\n" for command in commands if command),
        "code": CODE,
    }
    files = {"config.yaml": yaml.safe_dump({"any": {name: algorithm}}, sort_keys=False).encode()}
    for file in ("Dockerfile", "adapter.py", "README.md"):
        template = Path(__file__).with_name(f"bigann-{file}.in").read_text(encoding="utf-8")
        files[file] = Template(template).substitute(values).encode()
    wanted = ("pipeline/nearproof/", "requirements/runtime.txt", *_ENGINE_SOURCES * needs_engine)
    ours = read_sources(())
    return files | {f"{_SOURCES}/{path}": ours[path] for path in ours if path.startswith(wanted)}
