"""A search submission: one Python file, or a folder with a submission.yaml."""

import json
import math
import re
from collections.abc import Mapping
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self, get_args

import pydantic
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, JsonValue, Tag

from nearproof.errors import InputError
from nearproof.paths import MOUNT_ROOT, TASKS
from nearproof.spec.document import Model, read_mapping, validate
from nearproof.spec.own_code import OwnCode, local_path
from nearproof.spec.task import MAX_PROBES

MANIFEST = "submission.yaml"
Params = dict[str, JsonValue]
Placeholder = Literal["dataset", "queries", "truth", "index", "results"]
_MAX_PROBE_BYTES = 64 << 10
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")  # ${name} is a shell's
_OWN_MOUNTS = f"{MOUNT_ROOT}/control", f"{MOUNT_ROOT}/scratch"
_RESERVED = "/dev", "/proc", "/sys", "/.nearproof", *_OWN_MOUNTS


def _check_count(count: int) -> None:
    if count > MAX_PROBES:
        raise ValueError(f"{count} probes, and at most {MAX_PROBES} are allowed")


def _listed(probes: object) -> object:
    """A mapping is a grid: every combination of its lists, with the last key changing fastest."""
    if isinstance(probes, dict):
        axes = {key: axis if isinstance(axis, list) else [axis] for key, axis in probes.items()}
        if empty := [key for key, axis in axes.items() if not axis]:
            raise ValueError(f"the grid has no value for {empty[0]!r}")
        _check_count(math.prod(map(len, axes.values())))
        return [dict(zip(axes, point, strict=True)) for point in product(*axes.values()) if point]
    if isinstance(probes, list):
        _check_count(len(probes))
    return probes


def _fits_a_record(params: Params) -> Params:
    if len(json.dumps(params, indent=2)) > _MAX_PROBE_BYTES:
        raise ValueError(f"a probe takes over {_MAX_PROBE_BYTES >> 10} KiB as indented JSON")
    return params


Probes = Annotated[
    list[Annotated[Params, AfterValidator(_fits_a_record)]], BeforeValidator(_listed)
]


class Range(Model):
    """A search parameter that takes any value between its ends: whole ones, if both are."""

    min: int | float
    max: int | float

    @property
    def is_whole(self) -> bool:
        return isinstance(self.min, int) and isinstance(self.max, int)

    @pydantic.model_validator(mode="after")
    def _ascends(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min is {self.min}, which is above max")
        return self


Parameter = Annotated[
    Annotated[Range, Tag("range")] | Annotated[list[JsonValue], Field(min_length=1), Tag("list")],
    Discriminator(lambda value: "list" if isinstance(value, list) else "range"),
]


def _check_inside(path: str) -> str:
    if path.startswith("/") or ".." in PurePosixPath(path).parts:
        raise ValueError(f"{path!r} is outside the submission's folder")
    return path


def _as_words(command: object) -> object:
    if isinstance(command, str):
        raise ValueError('expected a list of arguments, like [make, -j2] or [sh, -c, "a && b"]')
    return command


_Argument = Annotated[str, Field(coerce_numbers_to_str=True, pattern=r"^[^\x00]*$")]


class _Manifest(Model):
    format_version: Literal[1] = 1
    name: str = Field(min_length=1, max_length=100, coerce_numbers_to_str=True)


class Submission(_Manifest):
    """A Python class, which nearproof calls."""

    entry: str
    """`file.py:Class`, or `file.py` to choose the class as the official evaluator does."""
    settings: Params = Field(default_factory=dict)
    probes: Probes = Field(default_factory=list)
    parameters: dict[str, Parameter] = Field(default_factory=dict)
    """The keywords of `search` that `tune` may set."""
    tuned_on: str | None = None
    """The hash of the queries that `tune` chose the probes on."""
    requirements: list[str] = Field(default_factory=list)
    build: Annotated[list[_Argument], BeforeValidator(_as_words)] = Field(default_factory=list)
    """A command that compiles the submission's own code, in its image."""
    dockerfile: Annotated[str, AfterValidator(_check_inside)] | None = None
    """With one, the class runs in that image, under its `python3`."""

    @pydantic.model_validator(mode="after")
    def _has_one_way_to_install(self) -> Self:
        if self.dockerfile and (self.requirements or self.build):
            raise ValueError("with a dockerfile, put the requirements and the build in it")
        return self

    def own_code(self, folder: Path) -> OwnCode | None:
        """What has to be compiled, if anything, of the copy in `folder`."""
        paths = [path for path in map(local_path, self.requirements) if path is not None]
        if not (paths or self.build):
            return None
        is_read = self.build or any(map(PurePosixPath(self.file).is_relative_to, paths))
        unneeded = () if is_read else (MANIFEST, str(PurePosixPath(self.file)))
        return OwnCode(folder, self.requirements, self.build, unneeded)

    @property
    def file(self) -> str:
        return self.entry.rpartition(".py")[0] + ".py"

    @property
    def class_name(self) -> str | None:
        return self.entry.rpartition(".py")[2].lstrip(":") or None

    @pydantic.field_validator("entry")
    @classmethod
    def _names_a_file_inside(cls, entry: str) -> str:
        stem, _, rest = entry.rpartition(".py")
        if not stem or (rest and not (rest[0] == ":" and rest[1:].isidentifier())):
            raise ValueError(f"{entry!r} should look like index.py:MyIndex")
        return _check_inside(entry)


def _as_arguments(command: object) -> object:
    if isinstance(command, str):
        raise ValueError('expected a list of arguments, like [./search, "{dataset}"]')
    if not isinstance(command, list):
        return command
    # Without quotes, YAML reads {dataset} as a mapping with one empty key.
    return [
        f"{{{next(iter(word))}}}" if isinstance(word, dict) and [*word.values()] == [None] else word
        for word in command
    ]


def _check_placeholders(word: str) -> str:
    known = (*get_args(Placeholder), "k", "size")
    if unknown := [name for name in _PLACEHOLDER.findall(word) if name not in known]:
        raise ValueError(f"{{{unknown[0]}}} is none of the placeholders {', '.join(known)}")
    return word


def fill(word: str, values: Mapping[str, str]) -> str:
    """Replace the placeholders that have a value."""
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), word)


def _check_mount(path: str) -> str:
    if not path.startswith("/") or not path.strip("/") or ".." in PurePosixPath(path).parts:
        raise ValueError(f"{path!r} should be an absolute path in the container, like /data/x.h5")
    place = PurePosixPath("/", path.lstrip("/"))
    if str(place) in ("/tmp", MOUNT_ROOT) or any(map(place.is_relative_to, _RESERVED)):
        raise ValueError(f"{path!r} is a place that the sandbox itself needs")
    return str(place)


_Word = Annotated[_Argument, AfterValidator(_check_placeholders)]
_Place = Annotated[_Word, AfterValidator(_check_mount)]
Command = Annotated[list[_Word], Field(min_length=1), BeforeValidator(_as_arguments)]


def _as_line(line: object) -> object:
    if isinstance(line, list):
        raise ValueError("expected one shell line as text, like ./run --output $outputDir")
    return line.strip() if isinstance(line, str) else line


class Program(_Manifest):
    """An entry in any language, which has its own image and writes its own result files."""

    dockerfile: Annotated[str, AfterValidator(_check_inside)] = "Dockerfile"
    dockerfile_inline: Annotated[str, Field(min_length=1)] | None = None
    """The Dockerfile's text, for a repository that has none."""
    command: Command | None = None
    build_command: Command | None = None
    search_command: Command | None = None
    tira: Annotated[_Argument, Field(min_length=1), BeforeValidator(_as_line)] | None = None
    """A shell line, which runs as it would on TIRA."""
    mounts: dict[Placeholder, _Place] = Field(default_factory=dict)
    """Where the entry expects a placeholder's file or folder."""

    @property
    def file(self) -> str:
        return self.dockerfile

    @property
    def places(self) -> dict[str, str]:
        """Where each placeholder's file or folder lies in the container."""
        files = {name: f"{MOUNT_ROOT}/{name}.h5" for name in ("dataset", "queries", "truth")}
        folders = {name: f"{MOUNT_ROOT}/{name}" for name in ("index", "results")}
        return files | folders | {str(name): place for name, place in self.mounts.items()}

    def mentions(self, placeholder: Placeholder) -> bool:
        commands = self.command, self.build_command, self.search_command
        words = (word for command in commands for word in command or ())
        return placeholder in self.mounts or any(
            placeholder in _PLACEHOLDER.findall(w) for w in words
        )

    @pydantic.model_validator(mode="after")
    def _has_one_form(self) -> Self:
        given = (bool(self.command), bool(self.build_command), bool(self.search_command))
        if self.tira and (any(given) or self.mounts):
            raise ValueError("tira takes the place of the commands and of mounts: give only it")
        if not self.tira and given not in ((True, False, False), (False, True, True)):
            raise ValueError(
                "give either command, or both build_command and search_command, or tira"
            )
        if self.dockerfile_inline and self.dockerfile != "Dockerfile":
            raise ValueError("give either dockerfile or dockerfile_inline")
        places = list(self.places.values())
        if twice := [place for place in places if places.count(place) > 1]:
            raise ValueError(f"mounts puts two things at {twice[0]!r}")
        for name in ("queries", "results"):
            if any(name in _PLACEHOLDER.findall(word) for word in self.build_command or ()):
                raise ValueError(f"build_command has no {{{name}}}: only the search has")
        return self


def builtin_baselines() -> dict[str, Path]:
    return {path.parent.name: path.parent for path in sorted(TASKS.glob(f"baselines/*/{MANIFEST}"))}


def load_submission(path: Path) -> tuple[Submission, Path]:
    """As `load_entry`, for what works on a Python class only."""
    submission, source = load_entry(path)
    if isinstance(submission, Program):
        raise InputError(f"{path} has its own Dockerfile, and this needs a Python class as `entry`")
    return submission, source


def load_entry(path: Path) -> tuple[Submission | Program, Path]:
    """The submission, and the file or folder that holds all of it. A path may name a baseline."""
    baselines = builtin_baselines()
    path = path if path.exists() else baselines.get(str(path), path)
    if path.suffix == ".py" and path.is_file():
        return Submission(name=path.stem[:100], entry=path.name), path
    manifest = path / MANIFEST if path.is_dir() else path
    if manifest.suffix.lower() not in (".yaml", ".yml") or not manifest.is_file():
        if path.is_dir() and any(path.glob("*.py")):
            raise InputError(
                f"{path} is not a submission: add a {MANIFEST}, or name one of its .py files, in "
                f"a repository with #subdirectory=. On a disk, '{path / '*.py'}' runs each of them"
            )
        found = "is not a submission" if path.exists() else "does not exist"
        raise InputError(
            f"{path} {found}: expected a .py file, or a folder with a {MANIFEST}, "
            f"or one of the baselines {', '.join(baselines)}"
        )
    # A key left with no value means the same as no key.
    document: dict[str, Any] = {k: v for k, v in read_mapping(manifest).items() if v is not None}
    shared = (Submission if "entry" in document else _Manifest).model_fields.keys()
    own_keys = sorted(document.keys() & Program.model_fields.keys() - shared)
    if own_keys and "entry" in document:
        raise InputError(f"{manifest}: give either entry or {own_keys[0]}, not both")
    form: type[Submission | Program] = Program if own_keys else Submission
    submission = validate(form, document, manifest)
    is_inline = isinstance(submission, Program) and submission.dockerfile_inline
    for name in filter(None, () if is_inline else (submission.file, submission.dockerfile)):
        if not (manifest.parent / name).is_file():
            raise InputError(f"{manifest}: it names {name!r}, which does not exist")
    return submission, manifest.parent
