"""A submission with what the options add to it.

The additions go into a submission.yaml in the run's copy. So the hash covers them, and the copy
runs again with no options.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from nearproof.data.locate import vibe_word
from nearproof.data.official import OFFICIAL, official_name
from nearproof.display.console import params_text
from nearproof.errors import InputError
from nearproof.runs.request import Request
from nearproof.spec.adapters import find_adapter
from nearproof.spec.document import as_yaml, validate
from nearproof.spec.harnesses.format import Wanted
from nearproof.spec.submission import MANIFEST, Program, Submission, load_entry


@dataclass(frozen=True)
class Amended:
    entry: Submission | Program
    source: Path
    added: Mapping[str, str] = field(default_factory=dict)
    """The text of the files that the copy gets."""
    notes: Sequence[str] = ()
    is_ignored: Callable[[Path], bool] = lambda _: False
    """Chooses the files of `source` that the copy does without."""


def load_amended(
    path: Path, request: Request, metric: str, most_probes: int, rules: Mapping[str, object]
) -> Amended:
    """`rules` are the task's, in the keys of task.yaml."""
    if form := find_adapter(path):
        data = partial(vibe_word, request.dataset, metric), partial(_name_of, request.dataset)
        adapter = form.load(Wanted(request.algorithm, metric, most_probes, rules, *data))
        code = {adapter.submission.file: adapter.entry_code}
        found = Amended(adapter.submission, adapter.source, code, adapter.notes, adapter.is_ignored)
    else:
        found = Amended(*load_entry(path))
        if not request.is_amended:
            return found
        if request.algorithm:
            raise InputError(f"--algorithm needs an adapter's folder, and {path} is none")
    entry = found.entry
    if not isinstance(entry, Submission) or (entry.dockerfile and request.requirements):
        refused = "requirements" + " or settings" * isinstance(entry, Program)
        raise InputError(f"{path} has its own image, so it takes no {refused}")
    document = entry.model_dump(mode="json", exclude_defaults=True) | {
        "name": f"{entry.name} {params_text(request.settings)}".rstrip()[:100],
        "settings": entry.settings | request.settings,
        "requirements": [*dict.fromkeys([*entry.requirements, *request.requirements])],
    }
    added = {**found.added, MANIFEST: as_yaml(document)}
    return replace(found, entry=validate(Submission, document, path), added=added)


def _name_of(dataset: str | None) -> str | None:
    """What big-ann's harness calls it. Nothing is fetched, or read."""
    given = (dataset or "").partition(":")[0]
    if known := OFFICIAL.get(given):
        return official_name(known.path(known.base))
    path = Path(given).expanduser().resolve()
    files = sorted(path.iterdir()) if given and path.is_dir() else [path]
    return next(filter(None, map(official_name, files)), None)
