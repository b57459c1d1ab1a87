"""An entry that was written for another harness, read from its checkout as a submission.

Each harness's format is one file in harnesses/, with a subclass of `Format`, listed below.
"""

from pathlib import Path

from nearproof.spec.harnesses.ann_benchmarks import AnnBenchmarks
from nearproof.spec.harnesses.big_ann import BigAnnFormat
from nearproof.spec.harnesses.format import Format
from nearproof.spec.submission import MANIFEST

_FORMATS: tuple[type[Format], ...] = (AnnBenchmarks, BigAnnFormat)


def find_adapter(path: Path) -> Format | None:
    """For its folder, or one of the files that mark it."""
    for form in _FORMATS:
        folder = path.parent if path.name in form.files else path
        is_marked = all((folder / name).is_file() for name in form.files)
        if is_marked and not (folder / MANIFEST).exists():
            return form(folder)
    return None


def is_adapter(path: Path) -> bool:
    return find_adapter(path) is not None
