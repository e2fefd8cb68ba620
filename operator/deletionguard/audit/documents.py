"""Turns bytes into YAML or JSON documents, within fixed limits.

Values are built straight from the events of PyYAML's parser. Its loaders refuse an anchor that is defined
twice, which Kubernetes' tools accept, and set no limit on what aliases expand to. Every scalar but null
keeps its spelling, so `name: no` and `version: 1.10` are not turned into something else.
"""

import json
import re
from collections import ChainMap
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import yaml

MAX_BYTES = 256 * 2**20
MAX_DEPTH = 200
MAX_ALIASED_VALUES = 1_000_000
_CHARACTERS_PER_VALUE = 64  # A long text counts as many values.

UNRENDERED = "this is an unrendered Helm template; give the output of `helm template` instead"
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_HELM_SOURCE = re.compile(r"^# Source: (\S.*)$", re.MULTILINE)
_NOT_YAML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_NEEDS_ESCAPE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")  # In YAML, though not in JSON.
_HALF_A_PAIR = re.compile("[\ud800-\udfff]")
_SPACE = re.compile(r"\s*")
_TYPED = re.compile(r"[-+]?\.?[0-9][0-9a-fox_.+-]*|true|false|yes|no|on|off|y|n", re.IGNORECASE)
_DOCUMENT_START = re.compile(r"^(?=---(?:\s|$))", re.MULTILINE)
_DIRECTIVE = re.compile(r"^%YAML .*", re.MULTILINE)


class Unreadable(Exception):
    def __init__(self, reason: str, line: int | None = None, content: Any = "") -> None:
        super().__init__(reason)
        self.reason, self.line, self.content = reason, line, content


class BareScalar(str):
    """Is text without quotes that is spelled like a number or a boolean. `write` leaves it so."""

    __slots__ = ()


class Document(NamedTuple):
    value: Any
    line: int
    chart_file: str = ""  # From the `# Source:` comment that Helm puts above what it renders.


def read(data: bytes) -> Iterator[Document | Unreadable]:
    """Yields the documents that are not empty, and an error for each that cannot be read."""
    try:
        text = _decode(data)
        with suppress(json.JSONDecodeError):  # Flow style, or JSON with `---` or comments.
            if text.lstrip().startswith(("{", "[")):
                return iter(list(_json(text)))
    except Unreadable as error:
        return iter([Unreadable(error.reason, error.line, data)])
    return _yaml(text)


def read_limited(stream: BinaryIO) -> bytes:
    """Stops just past the limit, so that an endless pipe ends too."""
    chunks, size = [], 0
    while chunk := stream.read(2**20):
        chunks.append(chunk)
        size += len(chunk)
        check_size(size)
    return b"".join(chunks)


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise Unreadable(f"larger than {MAX_BYTES // 2**20} MiB")


def typed(unquoted: str) -> str | None:
    if unquoted in _NULLS:
        return None
    return BareScalar(unquoted) if _TYPED.fullmatch(unquoted) else unquoted


def write(value: Any) -> bytes:
    """Writes YAML in which another program finds the same types as in the file that was read."""
    return f"---\n{_flow(value)}\n".encode(errors="replace")


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"? {_flow(key)} : {_flow(member)}" for key, member in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, BareScalar):
        return str(value)
    return _NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))


def _decode(data: bytes) -> str:
    check_size(len(data))
    try:
        text = data.decode(json.detect_encoding(data))  # YAML has the same encodings as JSON.
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Unreadable(f"not valid {error.encoding.upper()} text; save it as UTF-8", line) from None
    # Files that were joined with `cat` have a byte-order mark at the start of each part.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")


def _json(text: str) -> Iterator[Document]:
    """Reads one value or several in a row, as `jq` prints them."""
    decoder = json.JSONDecoder(parse_int=BareScalar, parse_float=BareScalar, parse_constant=str)
    line, counted, end = 1, 0, 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]  # Matches "".
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise Unreadable(_TOO_DEEP, line) from None
        if _is_too_deep(value):
            raise Unreadable(_TOO_DEEP, line)
        if _HALF_A_PAIR.search(json.dumps(value, ensure_ascii=False)):
            raise Unreadable("a \\u escape stands for half of a character", line)
        if value is not None:
            yield Document(value, line)


def _is_too_deep(value: Any, room: int = MAX_DEPTH) -> bool:
    members = value.values() if isinstance(value, dict) else value
    return isinstance(value, dict | list) and (not room or any(_is_too_deep(it, room - 1) for it in members))


def _yaml(text: str) -> Iterator[Document | Unreadable]:
    builder, lines_above, chart_file = _ValueBuilder(), 0, ""
    for part in _DOCUMENT_START.split(_DIRECTIVE.sub("", text)):
        if comment := _HELM_SOURCE.search(part):
            chart_file = comment[1].strip()
        try:
            for value, line in builder.documents(part):
                yield Document(value, lines_above + line, chart_file)
                chart_file = ""
        except Unreadable as error:
            yield Unreadable(error.reason, lines_above + (error.line or 1), part.removeprefix("---"))
            chart_file = ""
        lines_above += part.count("\n")


def _syntax_error(text: str, error: yaml.MarkedYAMLError) -> Unreadable:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    start = error.context_mark.line + 1 if error.context_mark else line
    if "nesting depth" in (error.problem or ""):  # Newer libyaml looks ahead, and may notice first.
        return Unreadable(_TOO_DEEP, line)
    lines = dict(enumerate(text.split("\n", line)[:line], 1))
    if lines.get(line, "").startswith("```"):
        return Unreadable("a Markdown code fence is not YAML; remove it", line)
    for number in (start, line - 1, line):
        if "{{" in lines.get(number, ""):
            return Unreadable(UNRENDERED, number)
        if re.match(r" *\xa0|[^#]*:\xa0", lines.get(number, "")):
            return Unreadable("a no-break space stands where YAML needs a plain one", number)
    if re.match(r" *\t", lines.get(line, "")):
        return Unreadable("indented with a tab; YAML needs spaces", line)
    context = f" ({error.context} that starts {line - start} lines up)" if start != line else ""
    return Unreadable(f"not valid YAML or JSON: {error.problem}{context}", line)


class _ValueBuilder:
    """Builds the documents of one file, and counts what their aliases add to it."""

    def __init__(self) -> None:
        self._values = 0  # As if every alias were written out.
        self._aliased = 0
        self._deepest = 0  # Since the innermost open anchor began.

    def documents(self, text: str) -> Iterator[tuple[Any, int]]:
        if found := _NOT_YAML.search(text):
            line = text.count("\n", 0, found.start()) + 1
            raise Unreadable(f"the control character U+{ord(found[0]):04X} is not allowed in YAML", line)
        self._text = text
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # Each value, with its size and its height.
        try:
            self._next = _PARSER(text).get_event
            while (event := self._next()) is not None:
                if isinstance(event, yaml.NodeEvent) and (value := self._value(event, 0)) is not None:
                    yield value, _line(event)
        except yaml.MarkedYAMLError as error:
            raise _syntax_error(text, error) from None
        except (yaml.YAMLError, UnicodeError) as error:
            raise Unreadable(f"not valid YAML: {error}") from None

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            return self._alias(event, depth)
        if not event.anchor:
            return self._written(event, depth)
        values, deepest, self._deepest = self._values, self._deepest, depth
        value = self._written(event, depth)
        self._anchors[event.anchor] = value, self._values - values, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return value

    def _written(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.ScalarEvent:
            self._values += 1 + len(event.value) // _CHARACTERS_PER_VALUE
            return event.value if event.style else typed(event.value)
        self._count(event, 1, depth + 1)
        if type(event) is yaml.MappingStartEvent:
            return self._mapping(depth + 1)
        members = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            members.append(self._value(event, depth + 1))
        return members

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key, value = self._value(event, depth) or "", self._value(self._next(), depth)
            if not isinstance(key, str):  # `name: {{ .Values.name }}` is a mapping whose key is a mapping.
                raise Unreadable(UNRENDERED if "{{" in self._text else "a key must be text", _line(event))
            # Charts repeat labels and tools accept that. At the top, a repeat hides a whole object.
            if depth == 1 and key in mapping and key in ("apiVersion", "kind", "metadata"):
                raise Unreadable(f"`{key}` appears twice in one document; is a `---` missing?", _line(event))
            if key == "<<" and not getattr(event, "style", None):
                mapping = _merged_into(mapping, value, _line(event))
            else:
                mapping[str(key)] = value
        return mapping

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise Unreadable(f"the alias *{event.anchor} has no complete anchor before it", _line(event))
        value, size, height = self._anchors[event.anchor]
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise Unreadable(f"aliases expand to more than {MAX_ALIASED_VALUES:,} values", _line(event))
        self._count(event, size, depth + height)
        return value

    def _count(self, event: Any, values: int, depth: int) -> None:
        self._values, self._deepest = self._values + values, max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise Unreadable(_TOO_DEEP, _line(event))


def _merged_into(mapping: dict[str, Any], value: Any, line: int) -> dict[str, Any]:
    layers = [mapping, *value] if isinstance(value, list) else [mapping, value]
    if not all(isinstance(layer, dict) for layer in layers):
        raise Unreadable("`<<` can only merge mappings", line)
    return dict(ChainMap(*layers))


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
