"""Reads a YAML file that a person typed into a model, or says what is wrong with it."""

import difflib
import json
import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from nearproof.errors import InputError

MAX_BYTES = 256 << 10
MAX_VALUES = 50_000
MAX_DEPTH = 20
_MAX_JSON_BYTES = 1 << 20
_NULL = "tag:yaml.org,2002:null"


class Model(BaseModel):
    """An immutable value that refuses keys it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


M = TypeVar("M", bound=BaseModel)
listed = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
"""One value stands for a list with only that."""


def short_for(key: str) -> BeforeValidator:
    """One word stands for a mapping with only that key."""
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {key: value})


def later_key(default: object) -> Any:
    """Leaves a key out of a dump while it has its default, so that rules which were stored
    before the key existed still equal today's."""
    return Field(exclude_if=lambda value: value == default)


_refuses_misreadings = ContextVar("refuses_misreadings", default=True)


@contextmanager
def as_yaml_reads_it() -> Iterator[None]:
    """For the files of a stored run, which cannot be corrected: 030 stays 24, and so on."""
    token = _refuses_misreadings.set(False)
    try:
        yield
    finally:
        _refuses_misreadings.reset(token)


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise _fault(key, "is given twice")
                # YAML reads {visit:64} as one key with no value.
                if ":" in key.value and not key.style and value.tag == _NULL:
                    _misread(key, "needs a space after its colon")
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_plain_int(self, node: yaml.ScalarNode) -> int:
        number, digits = self.construct_yaml_int(node), node.value.lstrip("+-")
        if digits.isdecimal() and int(digits) != abs(number):
            _misread(node, f"would be read as octal, {number}: drop the zero, or quote it")
        if digits.count(":") == 1:
            _misread(node, f"would be read as {number}: write a time like 1h30m, or quote it")
        return number


class _Dumper(yaml.SafeDumper):
    pass


def _misread(node: yaml.ScalarNode, problem: str) -> None:
    if _refuses_misreadings.get():
        raise _fault(node, problem)


def _fault(node: yaml.ScalarNode, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=f"{node.value!r} {problem}", problem_mark=node.start_mark)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_plain_int)
# PyYAML follows YAML 1.1, in which 1e-3 is text.
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), [*"-+0123456789"]
    )


def as_yaml(document: Mapping[str, Any]) -> str:
    """Text that `read_mapping` reads back as it was."""
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _check_extent(data: bytes) -> None:
    """Measure the document as it would be with its aliases expanded, without expanding them."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    values = 0
    for event in yaml.parse(data, _Loader):
        if isinstance(event, yaml.AliasEvent):
            recursive = any(event.anchor == anchor for anchor, _ in opened)
            values += MAX_VALUES if recursive else sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        values += 1
        if len(opened) > MAX_DEPTH:
            raise yaml.YAMLError(f"it is nested more than {MAX_DEPTH} deep")
        if values > MAX_VALUES:
            raise yaml.YAMLError(f"it holds over {MAX_VALUES:,} values once its aliases expand")


def read_mapping(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise yaml.YAMLError(f"it is larger than {MAX_BYTES >> 10} KiB")
        _check_extent(data)
        document = yaml.load(data, _Loader)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}{_hint(error, data)}") from None
    except yaml.reader.ReaderError as error:
        problem = f"{error.reason} at byte {error.position}"
        raise InputError(f"{path}: {problem}: save it as UTF-8") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: {error}") from None
    except (LookupError, AttributeError, TypeError):  # PyYAML takes a tag at its word
        raise InputError(f"{path}: a value does not fit its !!tag") from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected lines of `key: value`")
    return document


def read_json(path: Path, what: str) -> Any:
    try:
        if path.stat().st_size > _MAX_JSON_BYTES:
            raise InputError(f"{path} is over 1 MiB, too large for a {what}.")
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as JSON: {error}") from None


def _hint(error: yaml.MarkedYAMLError, data: bytes) -> str:
    if b"\t" in data or "\N{NO-BREAK SPACE}".encode() in data:
        return ". YAML takes plain spaces, and the file has tabs or no-break spaces"
    if error.problem == "mapping values are not allowed here":
        return ". Look here and above for a stray indent, `key:value`, or a colon in unquoted text"
    return ""


def validate(model: type[M], document: Mapping[str, Any], path: Path) -> M:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        # A mistyped key is also reported as a missing one, so it goes first.
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise InputError(f"{path}: {_explain(faults[0], model)}") from None


def _explain(fault: Mapping[str, Any], model: type[BaseModel]) -> str:
    where = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        close = difflib.get_close_matches(str(fault["loc"][-1]).lower(), _keys(model), n=1)
        return f"unknown key {where!r}" + (f": did you mean {close[0]!r}?" if close else "")
    if fault["type"] == "missing":
        return f"the key {where!r} is missing"
    if fault["type"] == "union_tag_not_found":
        return f"{where}: the key {fault['ctx']['discriminator']} is missing"
    if fault["input"] is None:
        return f"the key {where!r} has no value: give one, or leave the key out"
    message = fault["msg"].removeprefix("Value error, ")
    return f"{where}: {message}" if where else str(message)


def _keys(annotation: Any) -> list[str]:
    """Every key of a model and of the models inside it."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields.items()
        return [key for name, f in fields for key in (f.alias or name, *_keys(f.annotation))]
    return [key for argument in get_args(annotation) for key in _keys(argument)]
