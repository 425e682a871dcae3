"""JSON as a table: its records, and the fields that dotted paths name in them."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from charlm.errors import CharlmError
from charlm.text.cleaning import clean, normalize
from charlm.text.progress import Skipped
from charlm.text.records import (
    FENCE,
    BadRecordError,
    LineBuffer,
    Row,
    Rows,
    batched,
    listed,
    missing,
    places,
    refuse_or_skip,
)

Keys: TypeAlias = tuple[str, ...]

_ASSIGNMENT = r"(?:(?:var|let|const|export const) )?[\w$.]+ *= *"  # as in `window.tweets = [`
_START = re.compile(rf'\{{|\[\s*([{{\["]|$)|{_ASSIGNMENT}[\[{{]\s*([{{\["]|$)')
_BEFORE_VALUE = re.compile(rf"(?:[\s;]+|```\w*|{_ASSIGNMENT})*")
_BEFORE_ITEM = re.compile(r"[\s,]*")
_ID_KEY = re.compile(r"\d+|[\da-f-]{16,}")
_COMMENT_MARKS = ("#", "//", "/*")
_MOST_COMMENTS, _BATCH_ROWS = 10, 4096
_decode = json.JSONDecoder().raw_decode


class PathMatch(NamedTuple):
    """One set of the wanted fields."""

    values: dict[Keys, Any]
    holder: dict[str, Any]  # the innermost object that holds them all
    depth: int  # the number of keys that lead to the holder


class JsonTable:
    """The rows of JSON lines or of a JSON document. A name keeps the path where it was first found."""

    def __init__(
        self, lines: LineBuffer, wanted: list[str], converters: Sequence[Callable[[Any, str], Any] | None], source: str
    ) -> None:
        self._lines, self._wanted, self._converters, self._source = lines, wanted, converters, source
        self._paths: list[Keys] = []

    def batches(self, skipped: Skipped | None) -> Iterator[Rows]:
        lines = self._lines
        if starts_document(lines):
            return self._document(skipped)
        lines.take_back()
        lines.fenced = bool(FENCE.fullmatch(lines.next_filled()))
        lines.release() if lines.fenced else lines.take_back()
        return batched(self._line, lines, self._source, skipped)

    def _line(self) -> list[Row]:
        if not next(self._lines).strip():
            return []
        line = self._lines.record()
        self._find_paths(record := as_object(json_line(line)))
        for path in self._paths:
            if path[0] not in record and _items(record) is None:
                raise BadRecordError(missing(path[0], record))
        parts = self._parts(record) or [PathMatch({}, record, 0)]
        return [self._row(part, self._lines.number, line if len(parts) == 1 else "") for part in parts]

    def _document(self, skipped: Skipped | None) -> Iterator[Rows]:
        rows: list[Row] = []
        unfound = None
        for number, value in document_items(self._lines, self._source):
            try:
                self._find_paths(record := as_object(value))
            except BadRecordError as error:
                unfound = unfound or error
                continue
            for part in self._parts(record):
                try:
                    rows.append(self._row(part, number))
                except BadRecordError as error:
                    refuse_or_skip(f"{self._source}, line {number}: {error}", skipped)
                if len(rows) >= _BATCH_ROWS:
                    yield Rows(rows)
                    rows = []
        if unfound and not self._paths:
            raise CharlmError(f"{self._source}: {unfound}")
        yield Rows(rows)

    def _find_paths(self, record: dict[str, Any]) -> None:
        self._paths = self._paths or [path_to(name, record, self._source) for name in self._wanted]

    def _parts(self, record: dict[str, Any]) -> list[PathMatch]:
        """What makes a row each. Where one text is wanted, a list of texts makes several."""
        path = self._paths[0]
        if len(self._paths) == len(path) == 1 and isinstance(text := record.get(path[0]), str):
            return [PathMatch({path: text}, record, 0)]  # the usual case, made quick
        parts = follow(record, self._paths)
        if self._converters != [text_of] or all(isinstance(part.values[path], str) for part in parts):
            return parts
        return [
            PathMatch({path: text}, holder | {path[depth]: text}, depth)
            for values, holder, depth in parts
            for text in plain_items(values[path]) or [values[path]]
        ]

    def _row(self, part: PathMatch, number: int, line: str = "") -> Row:
        """A row that is not a whole line of the file is written as one."""
        fields, holder, depth = part
        line = line or json.dumps(holder, ensure_ascii=False).encode(errors="backslashreplace").decode() + "\n"
        values = [
            convert(fields.get(path), name) if convert else fields.get(path)
            for convert, path, name in zip(self._converters, self._paths, self._wanted, strict=True)
        ]
        asked = [path[depth] for path in self._paths]
        others = {at: key for at, key in enumerate(holder) if key not in asked}
        return Row(number, values, line, list(holder.values()), others, list(holder))


def starts_json(lines: LineBuffer) -> bool:
    return bool(_START.match(_first_line(lines)))


def starts_document(lines: LineBuffer) -> bool:
    """Whether JSON is a list of records or spans several lines, rather than having one record on each line."""
    if not _START.match(first := _first_line(lines)):
        return False
    try:
        value = json_line(first)
    except BadRecordError:
        return not first.startswith("{") or first.endswith(("{", "[")) or lines.next_filled().startswith(('"', "}"))
    return isinstance(value, list) and (all(isinstance(item, list | dict) for item in value) or not lines.next_filled())


def _first_line(lines: LineBuffer) -> str:
    lines.take_back()
    first = lines.next_filled()
    while first.startswith((*_COMMENT_MARKS, "```", "~~~")) and len(lines.taken) <= _MOST_COMMENTS:
        first = lines.next_filled()
    return first


def json_line(line: str) -> Any:
    """A line of a JSON-lines file."""
    if line.lstrip().startswith(_COMMENT_MARKS):
        raise BadRecordError("not JSON, but a comment. Remove the line.")
    try:
        return json.loads(line.rstrip())
    except (ValueError, RecursionError) as error:
        raise BadRecordError(f"{_fault(error)}. Write one whole object on each line.") from None


def document_items(lines: LineBuffer, source: str) -> Iterator[tuple[int, Any]]:
    """The items of a top-level list as they come, or else each top-level value, with the lines where they start."""
    lines.take_back()
    pieces, number = map("".join, lines.rest()), lines.number
    text, at, in_list, ended = "", 0, False, False
    while True:
        start = (_BEFORE_ITEM if in_list else _BEFORE_VALUE).match(text, at).end()  # type: ignore[union-attr]
        number += text.count("\n", at, start)
        if text.startswith("]" if in_list else "[", at := start):
            at, in_list = at + 1, not in_list
            continue
        if ended and at == len(text) and not in_list:
            return
        try:
            value, end = _decode(text, at)
        except (ValueError, RecursionError) as error:
            # Pieces end with whole lines, so a value that goes on in the next piece fails at the very end of this one.
            if ended or getattr(error, "pos", 0) < len(text):
                number += text.count("\n", at, getattr(error, "pos", at))
                raise CharlmError(f"{source}, line {number}: {_fault(error)}. Mend it, or export it again.") from None
            parts, wanted = [text[at:]], len(text) - at  # doubling keeps the retries linear in time
            while wanted >= 0 and not ended:
                parts.append(next(pieces, ""))
                wanted, ended = wanted - len(parts[-1]), not parts[-1]
            text, at = "".join(parts), 0
            continue
        yield number, value
        number, at = number + text.count("\n", at, end), end


def _fault(error: Exception) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return "a JSON value is too large, or nested too deeply"
    if error.msg.startswith("Unterminated string"):
        return f"not JSON: it is cut off inside the string that starts at character {error.colno}"
    if error.pos >= len(error.doc):
        return "not JSON: it is cut off before the object closes"
    return f"not JSON: {error.msg[0].lower()}{error.msg[1:].removesuffix(' at')} at character {error.colno}"


def as_object(value: Any) -> dict[str, Any]:
    """A record that is a list, or a single value, has numbered fields."""
    if isinstance(value, dict):
        return value
    return {str(number): item for number, item in enumerate(value if isinstance(value, list) else [value], 1)}


def fields_in(value: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Every field at any depth, outer ones first. Lists add nothing to a path."""
    if (items := _items(value)) is not None:
        for item in items:
            yield from fields_in(item, keys)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield (*keys, key), inner
            yield from fields_in(inner, (*keys, key))


def path_to(name: str, record: dict[str, Any], source: str = "") -> Keys:
    """The whole path that `name` spells, or else the only one that ends with it."""
    if name in record:
        return (name,)
    fields = dict(fields_in(record))
    paths, names = list(fields), [normalize(".".join(keys)).strip() for keys in fields]
    ending = [at for at, each in enumerate(names) if each.casefold().endswith("." + name.casefold())]
    found = [paths[at] for at in places(name, names) or ending]
    # A match inside another is a part of that field, such as a bold word in a message.
    found = [keys for keys in found if not any(keys[:size] in found for size in range(1, len(keys)))]
    if len(found) > 1:
        where = f"{source}: " * bool(source)
        raise CharlmError(f"{where}{name!r} could mean {listed(map('.'.join, found))}. Give the whole path.")
    if not found:
        parents = {keys[:-1] for keys in paths}
        raise BadRecordError(missing(name, [".".join(keys) for keys in paths if keys not in parents]))
    return found[0]


def follow(value: Any, paths: Sequence[Keys], depth: int = 0) -> list[PathMatch]:
    """The fields at these paths, once for each item of any list on the way. An item with none of them is left out."""
    if isinstance(value, dict) and all(len(path) == depth + 1 and path[depth] in value for path in paths):
        return [PathMatch({path: value[path[depth]] for path in paths}, value, depth)]
    keys = [key for key in dict.fromkeys(path[depth] for path in paths) if isinstance(value, dict) and key in value]
    if not keys:
        return [found for item in _items(value) or () for found in follow(item, paths, depth)]
    own = {path: value[path[depth]] for path in paths if len(path) == depth + 1 and path[depth] in keys}
    deeper = {key: [path for path in paths if len(path) > depth + 1 and path[depth] == key] for key in keys}
    branches = [found for key in keys if deeper[key] and (found := follow(value[key], deeper[key], depth + 1))]
    if not own and len(branches) < 2:
        return branches[0] if branches else []
    count = max(map(len, branches), default=1)
    if any(len(branch) not in (1, count) for branch in branches):
        raise BadRecordError("the columns lie in lists of different lengths. Name fields of one list.")
    merged = [dict(own) for _ in range(count)]
    for branch in branches:
        for at, values in enumerate(merged):
            values |= branch[at % len(branch)].values
    return [PathMatch(values, value, depth) for values in merged]


def _items(value: Any) -> Iterable[Any] | None:
    """Those of a list, or of an object that stands for one by having ids as its keys."""
    if isinstance(value, dict) and 2 * sum(bool(_ID_KEY.fullmatch(key)) for key in value) > len(value):
        return None if "1" in value and "0" not in value else value.values()  # `as_object` counts from 1
    return value if isinstance(value, list) else None


def text_of(value: Any, name: str) -> str:
    """A field as clean text. Rich text, a list of strings and of objects with a type and a text, is joined."""
    if isinstance(value, list):
        if _is_rich_text(value):
            value = "".join(part if isinstance(part, str) else str(part.get("text", "")) for part in value)
        elif len(value) < 2:
            value = next(iter(value), None)
    if isinstance(value, list | dict):
        inner = max(((len(each), keys) for keys, each in fields_in(value) if isinstance(each, str)), default=(0, ()))[1]
        example = f", such as {'.'.join([name, *inner])!r}" if inner else ""
        raise BadRecordError(f"{name!r} holds a list or an object. Name a field of text{example}.")
    try:
        text = clean(value if isinstance(value, str) else "" if value is None else json.dumps(value))
    except CharlmError as error:
        raise BadRecordError(str(error)) from None
    if "\0" in text:
        raise BadRecordError(f"{name!r} holds a zero character, which is not text. Remove it.")
    return text


def texts_of(value: Any, name: str) -> list[str]:
    if not isinstance(value, list) or any(isinstance(item, list | dict) for item in value):
        raise BadRecordError(f'{name!r} must hold a list of texts, like ["a", "b"].')
    return [text_of(item, name) for item in value]


def plain_items(value: Any) -> list[Any]:
    """The items of a list of texts or numbers. Any other value has none."""
    items = list(_items(value) or ())
    return [] if any(isinstance(item, list | dict) for item in items) else items


def _is_rich_text(parts: list[Any]) -> bool:
    objects = [part for part in parts if not isinstance(part, str)]
    return bool(objects) and all(isinstance(part, dict) and "type" in part and len(part) <= 4 for part in objects)
