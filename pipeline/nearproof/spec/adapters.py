"""An adapter of ann-benchmarks or VIBE, read from its checkout as a submission."""

import json
import math
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, JsonValue

from nearproof.errors import InputError
from nearproof.spec.document import as_yaml_reads_it, read_mapping, validate
from nearproof.spec.submission import MANIFEST, Params, Submission

CONFIG = "config.yml"
ENTRY_CODE = """\
from pathlib import Path

from nearproof.entries.adapted import Adapted


class Entry(Adapted):
    package = Path(__file__).parent
"""
MAX_COMBINATIONS = 10_000
_ONLY_ANGULAR = (
    "ann-benchmarks has no dot product, so the adapter was told `angular`. "
    "That is the same only for base vectors of unit length."
)

_Grid = list[JsonValue] | dict[str, JsonValue]
_Arguments = list[Any]


class _RunGroup(BaseModel):
    args: _Grid = Field(default_factory=list)
    arg_groups: list[JsonValue] | None = None
    query_args: _Grid = Field(default_factory=list)
    query_arg_groups: list[JsonValue] | None = None


class _Algorithm(BaseModel):
    name: str = Field(coerce_numbers_to_str=True)
    module: str = Field(pattern=r"^\w+(\.\w+)+$")
    constructor: str
    base_args: Annotated[list[JsonValue], BeforeValidator(lambda given: given or [])] = []
    disabled: bool = False
    singularity_image: str | None = None
    run_groups: dict[str | int, _RunGroup] = Field(min_length=1)

    @property
    def is_vibe(self) -> bool:
        return self.singularity_image is not None or self.module.startswith("vibe.")

    def words_for(self, metric: str, data_word: str | None) -> list[str]:
        """The sections that suit the task, the best first."""
        if metric == "l2":
            return ["euclidean"]
        if not self.is_vibe:
            return ["angular"]
        if metric == "ip" and not data_word:
            return ["ip"]
        # A stage gets unit vectors here, so all three words ask for the same neighbours.
        return [data_word or "normalized", "normalized", "cosine", *["ip"] * (metric == "ip")]

    def builds(self) -> list[tuple[_Arguments, list[_Arguments]]]:
        """Each build's own arguments, with those of its searches."""
        builds = []
        for group in self.run_groups.values():
            searches = self._combinations(group.query_args, group.query_arg_groups)
            builds += [(own, searches) for own in self._combinations(group.args, group.arg_groups)]
            _check_count(len(builds))
        return builds

    def _combinations(self, grid: _Grid, groups: list[JsonValue] | None) -> list[_Arguments]:
        if groups is not None:
            return _product([_points(axis) if isinstance(axis, dict) else axis for axis in groups])
        if isinstance(grid, dict):
            return [[*point.values()] if self.is_vibe else [point] for point in _points(grid)]
        return [
            [
                [*value.values()] if self.is_vibe and isinstance(value, dict) else value
                for value in row
            ]
            for row in _product(grid)
        ]


class _Config(BaseModel):
    float: dict[str, list[_Algorithm]]


def is_adapter(path: Path) -> bool:
    """For its folder, or either of its files."""
    folder = _folder_of(path)
    has_its_files = (folder / CONFIG).is_file() and (folder / "module.py").is_file()
    return has_its_files and not (folder / MANIFEST).exists()


def load_adapter(
    path: Path, choice: str | None, metric: str, most_probes: int, data_word: str | None = None
) -> tuple[Submission, Path, list[str]]:
    """Returns the submission, the checkout's Python package that it runs in, and notes.

    `choice` is NAME or NAME:N. `data_word` is "normalized" or "cosine", if the data says which.
    """
    folder = _folder_of(path)
    with as_yaml_reads_it():
        sections = validate(_Config, read_mapping(folder / CONFIG), folder / CONFIG).float
    name, colon, number = (choice or "").rpartition(":")
    if not colon or not number.isdecimal():
        name, number = choice or "", "1"
    try:
        algorithm, its_metric = _choose(sections, name, metric, data_word)
        builds = algorithm.builds()
        if not 1 <= float(number) <= len(builds):
            raise InputError(f"{algorithm.name} has the build settings 1 to {len(builds)}")
    except InputError as error:
        raise InputError(f"{folder / CONFIG}: {error}") from None
    # A submission.yaml holds only finite numbers, so ScaNN's .nan travels as "@NaN".
    chosen = json.dumps([algorithm.base_args, *builds[int(number) - 1]])
    shared, own, searches = json.loads(chosen, parse_constant="@{}".format)
    other = f"--algorithm {algorithm.name}:N chooses another."
    notes = [f"This is build setting {number} of {len(builds)}, {own}. {other}"] * (len(builds) > 1)
    notes += [_ONLY_ANGULAR] * (metric == "ip" and not algorithm.is_vibe)
    if len(searches) > most_probes:
        notes.append(f"Of its {len(searches)} query settings, {most_probes} were taken, evenly.")
        step = (len(searches) - 1) / max(most_probes - 1, 1)
        searches = [searches[round(n * step)] for n in range(most_probes)]
    package = _package_of(folder, algorithm.module)
    settings: Params = {
        "module": f"{algorithm.module}.module",
        "constructor": algorithm.constructor,
        "arguments": [*shared, *own],
        "metric": its_metric,
    }
    submission = Submission(
        name=f"{algorithm.name:.90}" + f":{int(number)}" * (len(builds) > 1),
        entry="adapted_entry.py:Entry",
        settings=settings,
        probes=[{"arguments": arguments} for arguments in searches if arguments],
        requirements=["psutil"] * _base_needs_psutil(folder),
    )
    return submission, package, notes


def _folder_of(path: Path) -> Path:
    return path.parent if path.name in (CONFIG, "module.py") else path


def _choose(
    sections: dict[str, list[_Algorithm]], name: str, metric: str, data_word: str | None
) -> tuple[_Algorithm, str]:
    """An entry under the best word comes first, then one under `any`, then the other words."""
    ranked = []
    for section, algorithms in sections.items():
        for algorithm in algorithms:
            best, *others = algorithm.words_for(metric, data_word)
            if section in (order := [best, "any", *others]):
                told = best if section == "any" else section
                ranked.append((order.index(section), algorithm, told))
    fitting: dict[str, tuple[_Algorithm, str]] = {}
    for _, algorithm, told in sorted(ranked, key=lambda entry: entry[0]):
        fitting.setdefault(algorithm.name, (algorithm, told))
    if not fitting:
        raise InputError(f"it has no entry for the metric {metric}, only for {', '.join(sections)}")
    enabled = [key for key, (algorithm, _) in fitting.items() if not algorithm.disabled]
    if not name and len(candidates := enabled or [*fitting]) == 1:
        name = candidates[0]
    if name not in fitting:
        raise InputError(f"for the metric {metric}, --algorithm is one of {', '.join(fitting)}")
    return fitting[name]


def _package_of(folder: Path, module: str) -> Path:
    top, *below = module.split(".")
    folder = folder.resolve()
    if folder.parts[-len(below) - 1 : -1] != (top, *below[:-1]):
        raise InputError(
            f"{folder} is the adapter {module}, which imports from its checkout: "
            f"put it in a checkout's {'/'.join([top, *below[:-1]])}/"
        )
    return folder.parents[len(below) - 1]


def _base_needs_psutil(folder: Path) -> bool:
    """ann-benchmarks installs it for all of its adapters."""
    base = folder.resolve().parent / "base" / "module.py"
    return base.is_file() and b"import psutil" in base.read_bytes().splitlines()


def _points(grid: dict[str, JsonValue]) -> list[Any]:
    return [dict(zip(grid, row, strict=True)) for row in _product([*grid.values()])]


def _product(axes: list[Any]) -> list[_Arguments]:
    lists = [axis if isinstance(axis, list) else [axis] for axis in axes]
    _check_count(math.prod(map(len, lists)))
    return [[*row] for row in product(*lists)]


def _check_count(count: int) -> None:
    if count > MAX_COMBINATIONS:
        raise InputError(f"it has over {MAX_COMBINATIONS:,} combinations of arguments")
