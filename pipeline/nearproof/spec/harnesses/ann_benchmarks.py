"""An adapter of ann-benchmarks or VIBE."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, JsonValue

from nearproof.errors import InputError
from nearproof.spec.document import as_yaml_reads_it, read_mapping, validate
from nearproof.spec.harnesses.format import (
    ENTRY_FILE,
    Adapter,
    Arguments,
    Build,
    Format,
    Wanted,
    check_count,
    choose_build,
    choose_name,
    combinations,
    entry_code,
    grouped,
    points,
)
from nearproof.spec.submission import Params, Submission

_ONLY_ANGULAR = (
    "ann-benchmarks has no dot product, so the adapter was told `angular`. "
    "That is the same only for base vectors of unit length."
)

_Grid = list[JsonValue] | dict[str, JsonValue]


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

    def builds(self) -> list[Build]:
        builds = []
        for group in self.run_groups.values():
            searches = self._combinations(group.query_args, group.query_arg_groups)
            builds += [(own, searches) for own in self._combinations(group.args, group.arg_groups)]
            check_count(len(builds))
        return builds

    def _combinations(self, grid: _Grid, groups: list[JsonValue] | None) -> list[Arguments]:
        if groups is not None:
            return grouped(groups)
        if isinstance(grid, dict):
            return [[*point.values()] if self.is_vibe else [point] for point in points(grid)]
        return [
            [
                [*value.values()] if self.is_vibe and isinstance(value, dict) else value
                for value in row
            ]
            for row in combinations(grid)
        ]


class _Config(BaseModel):
    float: dict[str, list[_Algorithm]]


class AnnBenchmarks(Format):
    files = ("config.yml", "module.py")

    def load(self, wanted: Wanted) -> Adapter:
        with as_yaml_reads_it():
            sections = validate(_Config, read_mapping(self.config), self.config).float
        data_word = wanted.data_word()
        with self.naming_the_config():
            algorithm, its_metric = _choose(sections, wanted, data_word)
            chosen = choose_build(algorithm.name, algorithm.base_args, algorithm.builds(), wanted)
        settings: Params = {
            "module": f"{algorithm.module}.module",
            "constructor": algorithm.constructor,
            "arguments": chosen.arguments,
            "metric": its_metric,
        }
        submission = Submission(
            name=chosen.name,
            entry=f"{ENTRY_FILE}:Entry",
            settings=settings,
            probes=chosen.probes,
            requirements=["psutil"] * _base_needs_psutil(self.folder),
        )
        notes = chosen.notes + [_ONLY_ANGULAR] * (wanted.metric == "ip" and not algorithm.is_vibe)
        package = _package_of(self.folder, algorithm.module)
        return Adapter(submission, package, entry_code("adapted", "Adapted"), notes)


def _choose(
    sections: dict[str, list[_Algorithm]], wanted: Wanted, data_word: str | None
) -> tuple[_Algorithm, str]:
    """An entry under the best word comes first, then one under `any`, then the other words."""
    ranked, metric = [], wanted.metric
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
    is_disabled = {name: algorithm.disabled for name, (algorithm, _) in fitting.items()}
    return fitting[choose_name(is_disabled, wanted, f"the metric {metric}")]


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
