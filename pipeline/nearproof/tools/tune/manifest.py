"""Sets keys in a YAML file that a person wrote, and leaves the rest of its text as it is."""

import json
import re
import shutil
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

import yaml

from nearproof.data.cache import atomic_write
from nearproof.errors import InputError

_COMMENT = re.compile(r"#[^\r\n]*")


def set_keys(path: Path, values: Mapping[str, object]) -> None:
    data = path.read_bytes()
    encoding = yaml.reader.Reader(data).encoding or "utf-8"
    text = data.decode(encoding)
    try:
        expected = yaml.safe_load(text) | dict(values)
        for key, value in values.items():
            text = _with_key(text, key, value)
        if yaml.safe_load(text) != expected:
            raise yaml.YAMLError
    except yaml.YAMLError:
        raise InputError(
            f"{path}: {' and '.join(values)} cannot be set without changing other keys. "
            "If an anchor ties them together, write the values out."
        ) from None
    with atomic_write(path.resolve()) as file:
        file.write(text.encode(encoding))
        shutil.copymode(path, file.name)


def _with_key(text: str, key: str, value: object) -> str:
    """Comments inside the old value move to the lines above the key."""
    root = yaml.compose(text, yaml.SafeLoader)
    assert isinstance(root, yaml.MappingNode)
    assert root.end_mark
    is_flow = bool(root.flow_style)
    keys = [node for node, _ in root.value]
    newline: str = ("\r\n" if "\r\n" in text else "\n") + " " * keys[0].start_mark.column
    if is_flow:
        lines = [f"{json.dumps(key)}: {_inline(value)}"]
    elif isinstance(value, list):
        lines = [f"{key}:", *(f"  - {_inline(item)}" for item in value)]
    else:
        lines = [f"{key}: {_inline(value)}"]

    old = next((node for node in keys if node.value == key), None)
    start = (old or keys[-1]).start_mark.index
    later = [node.start_mark.index for node in keys if node.start_mark.index > start]
    spans = _token_spans(text, start, later[0] if later else root.end_mark.index - is_flow)
    if old:
        gaps = (text[left[1] : right[0]] for left, right in pairwise(spans))
        comments = [comment for gap in gaps for comment in _COMMENT.findall(gap)]
        return text[:start] + newline.join(comments + lines) + text[spans[-1][1] :]
    end = spans[-1][1]
    if not is_flow:  # past a comment on that line
        end += len(re.split(r"[\r\n]", text[end:], maxsplit=1)[0])
    return text[:end] + "," * is_flow + newline + newline.join(lines) + text[end:]


def _token_spans(text: str, start: int, stop: int) -> list[tuple[int, int]]:
    """Where the tokens of one key and its value lie. Between them are only blanks and comments."""
    tokens = (t for t in yaml.scan(text, yaml.SafeLoader) if not isinstance(t, yaml.FlowEntryToken))
    spans = ((token.start_mark.index, token.end_mark.index) for token in tokens)
    return [
        (left, left + len(text[left:right].rstrip()))
        for left, right in spans
        if start <= left < right <= stop
    ]


def _inline(value: object) -> str:
    """YAML's one-line form. A lone scalar would end the document, so it is dumped in a list."""
    dumped = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=1 << 30)
    return dumped.strip()[1:-1]
