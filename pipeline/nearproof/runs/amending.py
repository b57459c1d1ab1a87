"""A submission with what the options add to it.

The additions go into a submission.yaml in the run's copy. So the hash covers them, and the copy
runs again with no options.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from nearproof.data.locate import vibe_word
from nearproof.display.console import params_text
from nearproof.errors import InputError
from nearproof.runs.request import Request
from nearproof.spec import adapters
from nearproof.spec.document import validate
from nearproof.spec.submission import MANIFEST, Program, Submission, load_entry


@dataclass(frozen=True)
class Amended:
    entry: Submission | Program
    source: Path
    added: Mapping[str, str] = field(default_factory=dict)
    """The text of the files that the copy gets."""
    notes: Sequence[str] = ()


def load_amended(path: Path, request: Request, metric: str, most_probes: int) -> Amended:
    added, notes = dict[str, str](), list[str]()
    entry: Submission | Program
    if adapters.is_adapter(path):
        wanted = request.algorithm, metric, most_probes, vibe_word(request.dataset, metric)
        entry, source, notes = adapters.load_adapter(path, *wanted)
        added[entry.file] = adapters.ENTRY_CODE
    else:
        entry, source = load_entry(path)
        if not request.is_amended:
            return Amended(entry, source)
        if request.algorithm:
            raise InputError(f"--algorithm needs an adapter's folder, and {path} is none")
        if not isinstance(entry, Submission):
            raise InputError(f"{path} has its own image, so it takes no requirements or settings")
    document = entry.model_dump(mode="json", exclude_defaults=True) | {
        "name": f"{entry.name} {params_text(request.settings)}".rstrip()[:100],
        "settings": entry.settings | request.settings,
        "requirements": [*dict.fromkeys([*entry.requirements, *request.requirements])],
    }
    added[MANIFEST] = yaml.safe_dump(document, sort_keys=False)
    return Amended(validate(Submission, document, path), source, added, notes)
