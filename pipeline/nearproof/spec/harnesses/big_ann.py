"""An entry to one of big-ann-benchmarks' tracks of 2023: CHECKOUT/neurips23/TRACK/NAME."""

import json
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, JsonValue, RootModel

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

TOP = "neurips23"
RANKED = {
    "filter": "yfcc-10M",
    "ood": "text2image-10M",
    "sparse": "sparse-full",
    "streaming": "msturing-30M-clustered",
}
"""Each track's dataset."""
_COPIES = re.compile(r"^[ \t]*(?:COPY|ADD)\s(?!.*--from=)(.*)", re.MULTILINE | re.IGNORECASE)
_NEVER_COPIED = (("data",), ("results",), (TOP, "runbooks"))

_Grid = str | list[JsonValue] | dict[str, JsonValue]


class _RunGroup(BaseModel):
    args: _Grid = Field(default_factory=list)
    arg_groups: list[JsonValue] | None = Field(None, alias="arg-groups")
    query_args: _Grid = Field(default_factory=list, alias="query-args")
    query_arg_groups: list[JsonValue] | None = Field(None, alias="query-arg-groups")


class _Algorithm(BaseModel):
    module: str = Field(pattern=r"^[\w-]+(\.[\w-]+)+$")
    constructor: str
    base_args: Annotated[list[JsonValue], BeforeValidator(lambda given: given or [])] = Field(
        default_factory=list, alias="base-args"
    )
    disabled: bool = False
    run_groups: dict[str | int, _RunGroup] = Field(min_length=1, alias="run-groups")

    def builds(self) -> list[Build]:
        builds = []
        for group in self.run_groups.values():
            searches = _settings(group.query_args, group.query_arg_groups)
            builds += [(own, searches) for own in _settings(group.args, group.arg_groups)]
            check_count(len(builds))
        return builds


_Config = RootModel[dict[str, dict[str, _Algorithm]]]


def track_of(rules: Mapping[str, object]) -> str:
    """The track whose entries can do a task."""
    by_space = {"filtered": "filter", "sparse": "sparse"}.get(str(rules.get("space")), "ood")
    return "streaming" if rules.get("kind") == "streaming" else by_space


class BigAnnFormat(Format):
    files = ("config.yaml", "Dockerfile")

    def load(self, wanted: Wanted) -> Adapter:
        folder = self.folder.resolve()
        track, place = folder.parent.name, PurePosixPath(*folder.parts[-3:])
        if place.parts[0] != TOP or track not in RANKED:
            raise InputError(
                f"{self.folder} has a config.yaml and no submission.yaml. If it is an entry to "
                f"big-ann-benchmarks, put it in a checkout's {TOP}/TRACK/"
            )
        if track != track_of(wanted.rules):
            raise InputError(f"{self.folder} is an entry to the {track} track: run bigann-{track}")
        with as_yaml_reads_it():
            document = {str(key): value or {} for key, value in read_mapping(self.config).items()}
        data_name = wanted.data_name() or RANKED[track]
        listed = [name for name in (data_name, RANKED[track]) if document.get(name)]
        section = next(iter(listed or [data_name] * ("any" in document) or [*document][-1:]), "")
        # Like the harness, it overlooks the other datasets' sections.
        used = {name: document[name] for name in ("any", section) if name in document}
        with as_yaml_reads_it():
            sections = validate(_Config, used, self.config).root.values()
        algorithms = {name: each for section in sections for name, each in section.items()}
        with self.naming_the_config():
            if not algorithms:
                raise InputError(f"it has no entry for {data_name}")
            name = choose_name({n: a.disabled for n, a in algorithms.items()}, wanted, section)
            algorithm = algorithms[name]
            chosen = choose_build(name, algorithm.base_args, algorithm.builds(), wanted)
        settings: Params = {
            "module": algorithm.module,
            "constructor": algorithm.constructor,
            "arguments": chosen.arguments,
            "dataset": section,
        }
        submission = Submission(
            name=chosen.name,
            entry=f"{ENTRY_FILE}:Entry",
            dockerfile=f"{place}/Dockerfile",
            settings=settings,
            probes=chosen.probes,
        )
        is_foreign = section in document and section != wanted.data_name()
        notes = [f"The entry has its settings for {section}."] * is_foreign + chosen.notes
        code = entry_code("harnessed", "HarnessedStream" if track == "streaming" else "Harnessed")
        return Adapter(submission, folder.parents[2], code, notes, self._foreign(place, algorithm))

    def _foreign(self, place: PurePosixPath, algorithm: _Algorithm) -> Callable[[Path], bool]:
        """It needs its folder, the harness's code, and what its Dockerfile copies."""
        text = (self.folder / "Dockerfile").read_text("utf-8-sig", "replace")
        lines = _COPIES.findall(re.sub(r"\\[ \t]*\n", " ", text))
        copied = [word for line in lines for word in re.findall(r'[^\s",\[\]]+', line)[:-1]]
        code = ["benchmark", f"{TOP}/*.py", f"{place.parent}/*.py"]
        homes = [place, PurePosixPath(*algorithm.module.split(".")[:-1])]
        patterns = [PurePosixPath(each.lstrip("/")).parts for each in (*code, *copied)]

        def is_foreign(path: Path) -> bool:
            if any(path.parts[: len(top)] == top for top in _NEVER_COPIED):
                return True
            fitting = (parts for parts in patterns if len(parts) <= len(path.parts))
            is_named = any(all(map(fnmatchcase, path.parts, parts)) for parts in fitting)
            return not (is_named or any(map(path.is_relative_to, homes)))

        return is_foreign


def _settings(grid: _Grid, groups: list[JsonValue] | None) -> list[Arguments]:
    """Text is a JSON list of the settings themselves. YAML is a grid."""
    found: Any
    if groups is not None:
        found = grouped(groups)
    elif isinstance(grid, str):
        try:
            found = json.loads(grid)
        except (ValueError, RecursionError) as error:
            raise InputError(f"the arguments {grid.strip()!r:.80} are no JSON: {error}") from None
        if not isinstance(found, list):
            raise InputError(f"the arguments {grid.strip()!r:.80} should be a list, in [ ]")
    else:
        found = points(grid) if isinstance(grid, dict) else combinations(grid)
    return [setting if isinstance(setting, list) else [setting] for setting in found]
