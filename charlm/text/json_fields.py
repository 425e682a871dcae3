"""JSON values from a stream of text, and the fields that dotted paths name in them."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from charlm.errors import CharlmError
from charlm.text.cleaning import clean, normalize

Keys: TypeAlias = tuple[str, ...]

ASSIGNMENT = r"(?:(?:var|let|const|export const) )?[\w$.]+ *= *"  # as in `window.tweets = [`
_BEFORE_VALUE = re.compile(rf"(?:[\s;]+|```\w*|{ASSIGNMENT})*")
_BEFORE_ITEM = re.compile(r"[\s,]*")
_ID_KEY = re.compile(r"\d+|[\da-f-]{16,}")
_SHOWN_NAMES = 50
_decode = json.JSONDecoder().raw_decode


class BadRecordError(CharlmError):
    """What is wrong with one record. The others may be sound."""


class Found(NamedTuple):
    """One set of the wanted fields."""

    values: dict[Keys, Any]
    holder: dict[str, Any]  # the innermost object that holds them all
    depth: int  # the number of keys that lead to the holder


def json_line(line: str) -> Any:
    """A line of a JSON-lines file."""
    if line.lstrip().startswith(("#", "//", "/*")):
        raise BadRecordError("not JSON, but a comment. Remove the line.")
    try:
        return json.loads(line.rstrip())
    except (ValueError, RecursionError) as error:
        raise BadRecordError(f"{_fault(error)}. Write one whole object on each line.") from None


def document_items(batches: Iterable[list[str]], source: str, number: int) -> Iterator[tuple[int, Any]]:
    """The items of a top-level list as they come, or else each top-level value, with the lines where they start."""
    pieces = map("".join, batches)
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
            parts, missing = [text[at:]], len(text) - at  # doubling keeps the retries linear in time
            while missing >= 0 and not ended:
                parts.append(next(pieces, ""))
                missing, ended = missing - len(parts[-1]), not parts[-1]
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


def path_to(name: str, record: dict[str, Any]) -> Keys:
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
        raise CharlmError(f"{name!r} could mean {listed(map('.'.join, found))}. Give the whole path.")
    if not found:
        parents = {keys[:-1] for keys in paths}
        raise BadRecordError(missing(name, [".".join(keys) for keys in paths if keys not in parents]))
    return found[0]


def follow(value: Any, paths: Sequence[Keys], depth: int = 0) -> list[Found]:
    """The fields at these paths, once for each item of any list on the way. An item with none of them is left out."""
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
    return [Found(values, value, depth) for values in merged]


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
        inner = next((keys for keys, each in fields_in(value) if isinstance(each, str)), None)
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


def several_texts(value: Any) -> list[Any]:
    """The items of a list of plain values, or else the value alone."""
    items = list(_items(value) or ())
    return items if items and not any(isinstance(item, list | dict) for item in items) else [value]


def _is_rich_text(parts: list[Any]) -> bool:
    objects = [part for part in parts if not isinstance(part, str)]
    return bool(objects) and all(isinstance(part, dict) and "type" in part and len(part) <= 4 for part in objects)


def places(name: str, names: Sequence[str]) -> list[int]:
    """Where `name` is. Letter case counts only if that finds it."""
    exact = [place for place, each in enumerate(names) if each == name]
    return exact or [place for place, each in enumerate(names) if each.casefold() == name.casefold()]


def missing(name: str, names: Iterable[str]) -> str:
    return f"there is no column {name!r}. The columns are: {listed(names) or 'none'}."


def listed(names: Iterable[str]) -> str:
    shown = [repr(name[:60]) for name in names if name]
    return ", ".join(shown[:_SHOWN_NAMES]) + (", ..." if len(shown) > _SHOWN_NAMES else "")
