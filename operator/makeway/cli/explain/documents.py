"""Read YAML or JSON as people keep it, within fixed limits, into the objects that it lists."""

import codecs
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from makeway.model.errors import MakewayError

MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 100
MAX_VALUES = 250_000
"""Keys and values, with every alias expanded."""
MAX_CHARACTERS = 4 * MAX_BYTES
"""In all keys and values, with every alias expanded."""

_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"
_SUFFIXES = (".yaml", ".yml", ".json")
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it begins with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class _Unreadable(ValueError):
    """A fault in the text, as the rest of a sentence that begins with the file's name."""


@dataclass(frozen=True)
class Document:
    """One API object, with its null fields dropped, as the API server drops them."""

    place: str
    body: dict[str, Any]

    @property
    def kind(self) -> str:
        return str(self.body["kind"])

    @property
    def api_version(self) -> str:
        return str(self.body["apiVersion"])

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def error(self, problem: str) -> MakewayError:
        return MakewayError(self.remark(problem))

    def remark(self, problem: str) -> str:
        metadata = self.body.get("metadata")
        name = metadata.get("name", "") if isinstance(metadata, dict) else ""
        return f"{self.place} ({f'{self.kind} {name}'.strip()}): {problem}"


def read_documents(source: str) -> list[Document]:
    """The objects in a file, in a folder's YAML and JSON files, or on standard input (`-`)."""
    try:
        if source == "-":
            return parse_documents(sys.stdin.buffer.read(MAX_BYTES + 1), "standard input")
        path = Path(source)
        if path.is_dir():
            files = sorted(f for f in path.iterdir() if f.suffix in _SUFFIXES and f.is_file())
            return [document for file in files for document in read_documents(str(file))]
        with path.open("rb") as file:
            return parse_documents(file.read(MAX_BYTES + 1), source)
    except OSError as error:
        raise MakewayError(f"cannot read {source}: {error.strerror}") from error


def parse_documents(data: bytes, source: str) -> list[Document]:
    try:
        if len(data) > MAX_BYTES:
            raise _Unreadable(f"is larger than {MAX_BYTES // 2**20} MiB")
        values = _parse(decode_text(data, source))
    except _Unreadable as error:
        raise MakewayError(f"{source} {error}") from error
    return [
        document
        for line, value in values
        if value is not None
        for document in _objects(_tidy(value), f"{source}, line {line}")
    ]


def read_yaml(text: str, source: str) -> Any:
    """One document of any length, whose aliases may not make it any larger."""
    try:
        return next((_tidy(value) for _, value in _parse_yaml(text, len(text), len(text))), None)
    except _Unreadable as error:
        raise MakewayError(f"{source} {error}") from error


def decode_text(data: bytes, source: str) -> str:
    """UTF-8, or the UTF-16 that PowerShell's `>` writes."""
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), None)
    if encoding is None and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise MakewayError(
            f"{source}, line {line}: byte 0x{data[error.start]:02x} is not valid "
            f"{error.encoding.upper()} text; save the file as UTF-8"
        ) from error
    # Files joined with `cat` keep each one's byte order mark.
    return re.sub("(?m)^\ufeff", "", text) if "\ufeff" in text else text


def _parse(text: str) -> list[tuple[int, Any]]:
    """Each top-level value, with the line that it begins on."""
    if not text.lstrip().startswith(("{", "[")):
        return _parse_yaml(text)
    try:
        return list(_parse_json(text))
    except json.JSONDecodeError as error:
        try:
            return _parse_yaml(text)  # flow style looks like JSON at first
        except _NotYaml:
            where = f"line {error.lineno}, column {error.colno}"
            raise _Unreadable(f"is not valid JSON: {where}: {error.msg}") from error


def _parse_json(text: str) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder(object_pairs_hook=_unique, parse_int=_integer)
    token, position, line, values = re.compile(r"\S"), 0, 1, 0
    while start := token.search(text, position):
        line += text.count("\n", position, start.start())
        try:
            value, position = decoder.raw_decode(text, start.start())
        except RecursionError:
            raise _Unreadable(_TOO_DEEP) from None
        values += _count(value)
        if values > MAX_VALUES:
            raise _Unreadable(f"holds more than {MAX_VALUES:,} values")
        yield line, value
        line += text.count("\n", start.start(), position)


def _integer(digits: str) -> int | float:
    return int(digits) if len(digits) < 100 else float(digits)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise _Unreadable(f"has the key `{key}` twice in one object")
        mapping[key] = value
    return mapping


def _count(value: Any, depth: int = 1) -> int:
    if not isinstance(value, dict | list):
        return 1
    if depth > MAX_DEPTH:
        raise _Unreadable(_TOO_DEEP)
    if isinstance(value, dict):
        return 1 + sum(1 + _count(child, depth + 1) for child in value.values())
    return 1 + sum(_count(child, depth + 1) for child in value)


class _NotYaml(_Unreadable):
    pass


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads scalars as kubectl does: `1e3` is a number, and dates and `12:30` are text."""

    yaml_implicit_resolvers: dict[str, Any] = {
        first: [(tag, rule) for tag, rule in rules if tag.endswith((":bool", ":null", ":merge"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


for _tag, _pattern in (
    ("int", r"0x[0-9a-fA-F]{1,16}|0[0-7]{0,22}|[1-9][0-9_]{0,40}"),
    ("float", r"(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?"),
):
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(rf"[-+]?({_pattern})\Z"), "+-.0123456789"
    )


def _parse_yaml(
    text: str, max_values: int = MAX_VALUES, max_characters: int = MAX_CHARACTERS
) -> list[tuple[int, Any]]:
    try:
        _check_yaml(text, max_values, max_characters)
        loader, values = _Loader(text), []
        while loader.check_node():
            node = loader.get_node()
            values.append((node.start_mark.line + 1, loader.construct_document(node)))
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and may notice first
            raise _Unreadable(_TOO_DEEP) from error
        raise _NotYaml(f"is not valid YAML: {_describe(error, text)}") from error
    except yaml.reader.ReaderError as error:
        found = re.search("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", text)
        line = text.count("\n", 0, found.start()) + 1 if found else 1
        raise _NotYaml(f"is not valid YAML: line {line} holds a control character") from error
    except _Unreadable:
        raise
    except (ValueError, LookupError, AttributeError) as error:  # as from `!!int x`
        raise _NotYaml(f"is not valid YAML: a value does not suit its tag: {error}") from error
    return values


def _describe(error: yaml.MarkedYAMLError, text: str) -> str:
    mark = error.problem_mark or error.context_mark
    problem = ", ".join(filter(None, (error.context, error.problem)))
    if mark is None:
        return problem
    line = "".join(text.splitlines()[mark.line : mark.line + 1])
    if re.match(r" *\t", line):
        problem = "it is indented with a tab; use spaces"
    elif "\xa0" in text:
        problem += "; the file has a non-breaking space, which is not a space in YAML"
    elif line.startswith("```"):
        problem = "it is a Markdown fence; remove it"
    elif "{{" in line:
        problem = "it is a template; render it first, as with `helm template`"
    return f"line {mark.line + 1}, column {mark.column + 1}: {problem}"


@dataclass
class _Open:
    """A mapping or sequence whose end has not been read yet."""

    anchor: str | None
    values_before: int
    characters_before: int
    keys: set[str] | None
    height: int = 1
    children: int = 0


def _check_yaml(text: str, max_values: int, max_characters: int) -> None:
    """Measure the stream, aliases expanded, before anything is built from it."""
    stack: list[_Open] = []
    anchors: dict[str | None, tuple[int, int, int]] = {}
    values = characters = 0
    for event in yaml.parse(text, _Loader):
        line = event.start_mark.line + 1 if event.start_mark else 0
        if isinstance(event, yaml.NodeEvent) and stack:
            _check_key(stack[-1], event, line)
        height = 0
        if isinstance(event, yaml.CollectionStartEvent):
            keys: set[str] | None = set() if isinstance(event, yaml.MappingStartEvent) else None
            stack.append(_Open(event.anchor, values, characters, keys))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            height = closed.height
            anchors[closed.anchor] = (
                values - closed.values_before,
                characters - closed.characters_before,
                height,
            )
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors or any(o.anchor == event.anchor for o in stack):
                raise _Unreadable(f"has an undefined or circular alias on line {line}")
            size, length, height = anchors[event.anchor]
            characters += length
            values += size
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = (1, len(event.value), 0)
            characters += len(event.value)
            values += 1
        if stack:
            stack[-1].height = max(stack[-1].height, height + 1)
        if len(stack) + height > MAX_DEPTH:
            raise _Unreadable(f"{_TOO_DEEP} on line {line}")
        if values > max_values:
            raise _Unreadable(
                f"holds more than {max_values:,} values by line {line}, with its aliases expanded"
            )
        if characters > max_characters:
            raise _Unreadable(
                f"holds more than {max_characters:,} characters by line {line}, "
                "with its aliases expanded"
            )


def _check_key(parent: _Open, event: yaml.NodeEvent, line: int) -> None:
    """A repeated key would silently drop a value, or a whole object where `---` is missing."""
    is_key = parent.children % 2 == 0
    parent.children += 1
    if parent.keys is None or not is_key or not isinstance(event, yaml.ScalarEvent):
        return
    if event.value in parent.keys and event.value != "<<":
        hint = "; is a `---` missing?" if event.value in ("apiVersion", "kind") else ""
        raise _Unreadable(f"has the key `{event.value}` a second time on line {line}{hint}")
    parent.keys.add(event.value)


def _tidy(value: Any) -> Any:
    """As JSON would carry it: text keys, no null fields, and `2.0` as 2."""
    if isinstance(value, dict):
        return {str(key): _tidy(child) for key, child in value.items() if child is not None}
    if isinstance(value, list):
        return [_tidy(child) for child in value]
    if type(value) in (int, float) and abs(value) >= 2**63:
        return str(value)  # no number field takes it, and a quantity may be text
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _objects(value: Any, place: str, implied: dict[str, Any] | None = None) -> Iterator[Document]:
    if isinstance(value, list):
        value = {"kind": "List", "items": value}
    if not isinstance(value, dict):
        raise MakewayError(f"{place}: expected a Kubernetes object, found `{str(value)[:40]}`")
    body = {**(implied or {}), **value}
    kind = body.get("kind")
    if isinstance(kind, str) and kind.endswith("List") and isinstance(body.get("items", []), list):
        # The API's own lists, such as PodList, leave the type out of their items.
        implied = {"apiVersion": body.get("apiVersion"), "kind": kind.removesuffix("List")}
        for number, item in enumerate(body.get("items", []), 1):
            yield from _objects(item, f"{place}, item {number}", implied)
        return
    for field in ("kind", "apiVersion"):
        if not (isinstance(body.get(field), str) and body[field]):
            raise MakewayError(f"{place}: the object has no `{field}`")
    yield Document(place, body)
