"""Tagged sentences from files of any form. The content shows the form, for a pipe has no name."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, groupby, islice
from typing import Any, NamedTuple, TypeAlias

from charlm.errors import CharlmError
from charlm.options import option
from charlm.text import conll, json_fields, progress
from charlm.text.cleaning import clean, normalize
from charlm.text.conll import Advise, Block, Contraction, Line
from charlm.text.examples import paired
from charlm.text.files import PathLike, Reading, name_of, read_lines, read_raw_lines
from charlm.text.records import FENCE, LineBuffer, Row, listed, missing, refuse_or_skip
from charlm.text.spans import (
    OUTSIDE,
    SPAN_FIELDS,
    AnnotatedText,
    Bounds,
    annotated_text,
    letter_and_label,
    outside_tag,
    spans_of,
    stray_tags,
)
from charlm.text.tables import read_table

_JSON_START = re.compile(r'\s*[\[\s]*\{\s*"[^"]*"\s*:|\s*\[[\[\s]*"[^"]|\s*\[[\[{\s]*$|\s*\{\s*$')
_GLANCED_LINES, _CHECKED_SENTENCES, _TITLE_ROWS = 5000, 2000, 10
_NEARLY_ALL = 0.9


@dataclass(frozen=True, kw_only=True)
class TaggedReading(Reading):
    tag_names: str | None = option(
        None, "The names of a tagger's integer tags, one on each line, from 0.", metavar="FILE", parse=os.fspath
    )


class TaggedSentence(NamedTuple):
    tokens: list[str]
    tags: list[str]


class SourcedTokens(list[str]):
    """Tokens whose file also shows how raw text spells them, or is CoNLL-U."""

    def __init__(
        self,
        tokens: Iterable[str],
        contractions: Iterable[Contraction],
        annotated: AnnotatedText | None = None,
        conllu_column: int | None = None,
    ) -> None:
        super().__init__(tokens)
        self.contractions, self.annotated, self.conllu_column = list(contractions), annotated, conllu_column


_Placed: TypeAlias = tuple[Callable[[int], str], TaggedSentence]  # with what says where a token of it is
_Parse: TypeAlias = Callable[[Any], Iterable[Block]]


def read_tagged(file: PathLike, reading: Reading, label_column: str | None = None) -> Iterator[TaggedSentence]:
    """A file's sentences, none of them empty. `reading.column` and `label_column` are names, or numbers from 1."""
    source, names = name_of(file), _tag_names(reading)
    command = "train {} --task tagger" if hasattr(reading, "task") else "evaluate {}"

    def advise(tokens: str, tags: str) -> str:
        flags = shlex.join(["--column", tokens, "--label-column", tags])
        return f"charlm {command.format(shlex.quote(os.fspath(file)))} {flags}"

    with progress.skipping(source, reading.skip_bad) as skipped:
        lines = chain.from_iterable(read_raw_lines(file, reading))
        records, parse = _records(source, lines, reading.column, label_column, advise, skipped)

        def placed() -> Iterator[_Placed]:
            for record in records:
                try:
                    for block in parse(record):
                        where = partial(_line_of, source, block)
                        yield where, _checked(block, names, where)
                except CharlmError as refusal:
                    refuse_or_skip(str(refusal), skipped)

        yield from _without_strays(placed(), skipped)


def paired_with_tags(
    texts: Iterable[Any], tags: Iterable[Any], reading: Reading | None = None
) -> Iterator[TaggedSentence]:
    """A caller's sentences and their tags. Each is a list, or a string with spaces between its items."""
    names = _tag_names(reading)

    def placed() -> Iterator[_Placed]:
        for index, *pair in paired(texts, tags, "tags", cleaned=False):
            where = f"Sentence {index + 1}"
            tokens, answers = (items.split() if isinstance(items, str) else items for items in pair)
            if not isinstance(tokens, Iterable) or not isinstance(answers, Iterable):
                raise CharlmError(f"{where}: give its tokens and its tags as lists of strings.")
            try:
                block = Block([], list(map(clean, tokens)), [clean(str(tag) if names else tag) for tag in answers])
            except CharlmError as error:
                raise CharlmError(f"{where}: {error} For integer tags, give tag_names=FILE.") from None
            yield where.format, _checked(block, names, where.format)

    return _without_strays(placed(), None)


def annotated_of(tokens: list[str]) -> AnnotatedText | None:
    """The raw text, where a file gave that and not its tokens."""
    return tokens.annotated if isinstance(tokens, SourcedTokens) else None


def tokenized(annotated: AnnotatedText, bounds: Bounds) -> TaggedSentence:
    """The tokens at `bounds`, with BIO tags. A span that cuts a token splits it."""
    text, parts = annotated.text, annotated.split(bounds)
    contractions = [
        (end - len(own), end, normalize(text[own[0][0] : own[-1][1]]))
        for own, end in zip(parts, accumulate(map(len, parts)), strict=True)
        if len(own) > 1
    ]
    bounds = list(chain.from_iterable(parts))
    tokens = (normalize(text[start:end]).strip() or " " for start, end in bounds)
    return TaggedSentence(SourcedTokens(tokens, contractions, annotated), annotated.tags(bounds))


def _records(
    source: str,
    raw_lines: Iterator[str],
    column: str | None,
    label_column: str | None,
    advise: Advise,
    skipped: progress.Skipped | None,
) -> tuple[Iterable[Any], _Parse]:
    """A file's records, and the function for its form that makes sentences of one."""
    head = list(islice(raw_lines, _GLANCED_LINES))
    raw_lines = chain(head, raw_lines)
    filled = [line for line in head if not conll.separates(line)]
    if not filled:
        return (), list
    plain = [line for line in filled if not line.startswith("#")] or filled
    batches = iter(lambda: list(islice(raw_lines, 256)), [])

    def are_most(matches: Iterable[object]) -> bool:
        found = list(map(bool, matches))
        return sum(found) >= _NEARLY_ALL * len(found)

    if _JSON_START.match(plain[0]):
        buffer = LineBuffer(batches, lambda text: None)
        parse = partial(_from_json, source, column, label_column, advise)
        if json_fields.starts_document(buffer):
            return json_fields.document_items(buffer, source), partial(parse, lambda value: value)
        buffer.take_back()
        numbered = enumerate(chain.from_iterable(buffer.rest()), 1)
        records = (each for each in numbered if each[1].strip() and not FENCE.fullmatch(each[1]))
        return records, partial(parse, json_fields.json_line)
    lines = enumerate(map(normalize, raw_lines), 1)
    if 2 * sum("\t" in line.strip() for line in plain) < len(plain):
        for joint in "/_" if column is None else "":
            if are_most(field.rpartition(joint)[1] for line in plain for field in line.split()):
                is_vertical = len(filled) < len(head) and all(len(line.split()) == 1 for line in plain)
                sentences = conll.blocks(lines) if is_vertical else ([line] for line in lines)
                return sentences, partial(_from_pairs, source, joint)
        if delimiter := next((each for each in ",;" if are_most(each in line for line in plain)), None):
            split = [[cell.strip(' "\r\n') for cell in line.split(delimiter)] for line in plain]
            names, columns = _table_columns(source, split, column, label_column, advise)
            rows = chain.from_iterable(each.rows for each in read_table(batches, columns, source, skipped=skipped))
            return _table_sentences(rows, names, columns), lambda block: [block]
    layout = conll.Columns(source, list(enumerate(map(normalize, head), 1)), column, label_column, advise)
    return layout.sentences(lines), lambda record: [layout.parsed(record)]


def _from_pairs(source: str, joint: str, lines: list[Line]) -> list[Block]:
    """A sentence of word/TAG, as `charlm tag` prints it."""
    fields = [
        (number, *field.rpartition(joint))
        for number, text in lines
        if not text.startswith("# ") and not conll.separates(text)
        for field in text.split()
    ]
    for number, _, found, rest in fields:
        if not found:
            raise CharlmError(f"{source}, line {number}: {rest!r:.40} has no tag. Write each token as word{joint}TAG.")
    return [Block([each[0] for each in fields], [each[1] for each in fields], [each[3] for each in fields])]


def _table_columns(
    source: str, rows: list[list[str]], column: str | None, label_column: str | None, advise: Advise
) -> tuple[list[str], list[str]]:
    """The header, which may stand below a title, and the columns of the tokens and of the tags."""
    headers = (at for at, row in enumerate(rows[:_TITLE_ROWS]) if conll.token_name(row) and conll.tag_names_in(row))
    names, *below = rows[next(headers, 0) :]
    token = column or conll.token_name(names)
    tags = [label_column] if label_column else conll.tag_names_in(names)
    if token and len(tags) == 1:
        return names, [token, tags[0]]
    is_header = letter_and_label(names[-1])[0] == OUTSIDE and all(row[-1] != names[-1] for row in below)
    if is_header:
        tag = (tags or names)[-1]
        example = token or [names[0], *(name for name in names if name != tag)][-1], tag
    else:
        example = str(len(names) - 1), str(len(names))
    raise CharlmError(
        f"{source}: name the columns of the tokens and of the tags. The first row has {listed(names)}. "
        f"For example: {advise(*example)}"
    )


def _table_sentences(rows: Iterator[Row], names: list[str], columns: list[str]) -> Iterator[Block]:
    """A sentence ends at a mark in another column, or else at an empty row, unless one row holds it all."""
    opening = list(islice(rows, _CHECKED_SENTENCES))
    rows = chain(opening, rows)
    if 3 * sum(" " in row.values[0] and " " in row.values[1] for row in opening) > len(opening):
        yield from (Block([row.line], conll.items_of(row.values[0]), conll.items_of(row.values[1])) for row in rows)
        return
    taken = [place for place in range(len(names)) if opening and place not in opening[0].other_names]
    marker = conll.marker_place(names, taken)
    rows = (row for row in rows if row.values != columns)
    if marker is not None and conll.are_marks([row.cells[marker].strip() for row in opening]):
        sentences = conll.marked_sentences(rows, lambda row: row.cells[marker].strip())
    else:
        adjacent = groupby(enumerate(rows), lambda item: item[1].line - item[0])
        sentences = ([row for _, row in run] for _, run in adjacent)
    for own in sentences:
        yield Block([row.line for row in own], [row.values[0] for row in own], [row.values[1] for row in own])


def _from_json(
    source: str,
    column: str | None,
    label_column: str | None,
    advise: Advise,
    decode: Callable[[Any], Any],
    item: tuple[int, Any],
) -> Iterator[Block]:
    try:
        record = json_fields.as_object(decode(item[1]))
        found = list(_json_sentences(record, column, label_column, advise))
        if not found:
            raise CharlmError(f"{missing(column or 'tokens', record)} Name one with --column.")
    except (CharlmError, RecursionError) as error:
        raise CharlmError(f"{source}, line {item[0]}: {error}") from None
    return (Block([item[0]], *sentence) for sentence in found)


def _json_sentences(record: Any, column: str | None, label_column: str | None, advise: Advise) -> Iterator[Any]:
    """The tokens and tags of a record, or of the records inside it. A rejected one has no tokens."""
    fields = json_fields.as_object(record)
    if isinstance(fields.get("1"), str) and isinstance(fields.get("2"), dict):  # spaCy's [text, {"entities": ...}]
        fields = {"text": fields["1"], **fields["2"]}
    if isinstance(data := fields.get("data"), dict):  # Label Studio
        fields = ({"text": next(iter(data.values()))} if len(data) == 1 else {}) | data | fields
    elif isinstance(data, str):  # an older doccano
        fields = {"text": data} | fields
    items = None if "text" in fields else fields.get("tokens")
    if isinstance(items, list) and items and all(isinstance(each, dict) for each in items):
        fields = {key: [each.get(key) for each in items] for key in items[0]}

    def field(name: str) -> Any:
        path = json_fields.path_to(name, fields)
        values = [each.values[path] for each in json_fields.follow(fields, [path])]
        return values[0] if len(values) == 1 else values

    def texts(name: str) -> list[str]:
        value = field(name)
        return json_fields.texts_of(value.split() if isinstance(value, str) else value, name)

    flat = [key for key, value in fields.items() if isinstance(value, str) or _is_flat_list(value)]
    usual = ["tags"] if "tags" in flat else conll.tag_names_in(flat)
    if "text" in flat and not label_column and not any(fields[key] for key in usual):
        flat = ["text"]  # with no tags beside them, a record's tokens are of no use
    if not (name := column or conll.token_name(flat)):
        inner = (value for value in fields.values() if isinstance(value, list | dict))
        yield from chain.from_iterable(_json_sentences(each, column, label_column, advise) for each in inner)
        return
    if isinstance(text := field(name), str):
        holders = [field(label_column)] if label_column else [fields[key] for key in SPAN_FIELDS if key in fields]
        has_offsets = any(isinstance(each, list | dict) and not (each and _is_flat_list(each)) for each in holders)
        if has_offsets or not (label_column or usual) or "answer" in fields:
            json_fields.text_of(text, name)  # refuses what is not text
            annotated = annotated_text(text, fields, holders)
            yield tokenized(annotated, [match.span() for match in re.finditer(r"\S+", text)]) if annotated else ([], [])
            return
    if not label_column and len(usual) != 1:
        choices = usual or [key for key in flat if key != name]
        example = f" For example: {advise(name, choices[-1])}" if choices else ""
        raise CharlmError(f"name the field of tags. The fields are: {listed(fields)}.{example}")
    yield texts(name), texts(label_column or usual[0])


def _is_flat_list(value: Any) -> bool:
    return isinstance(value, list) and not any(isinstance(item, list | dict) for item in value)


def _tag_names(reading: Reading | None) -> list[str]:
    if not isinstance(reading, TaggedReading) or reading.tag_names is None:
        return []
    names = "\n".join(chain.from_iterable(read_lines(reading.tag_names, Reading()))).strip().split("\n")
    if not all(names):
        raise CharlmError(f"{reading.tag_names} has an empty line, or no names. Write one tag's name on each line.")
    return [name.strip() for name in names]


def _line_of(source: str, block: Block, place: int) -> str:
    return f"{source}, line {block.lines[min(place, len(block.lines) - 1)]}"


def _checked(block: Block, names: list[str], where: Callable[[int], str]) -> TaggedSentence:
    tokens, tags = block.tokens, block.tags
    if len(tokens) != len(tags):
        raise CharlmError(f"{where(0)}: {len(tokens)} tokens, but {len(tags)} tags. Give each token one tag.")
    if not all(tags):
        place = tags.index("")
        raise CharlmError(f"{where(place)}: token {place + 1} has an empty tag. Give each token one tag.")
    for place, tag in enumerate(tags if names else ()):
        if re.fullmatch(r"-?\d{1,9}", tag):
            if not 0 <= int(tag) < len(names):
                raise CharlmError(
                    f"{where(place)}: the tag {tag} has no name, for --tag-names gives those from 0 to "
                    f"{len(names) - 1}. Add the missing names, or mend the tag."
                )
            tags[place] = names[int(tag)]
    tokens[:] = [token or " " for token in tokens]  # cleaning leaves nothing of a token that is only space
    if block.contractions or block.conllu_column:
        tokens = SourcedTokens(tokens, block.contractions, conllu_column=block.conllu_column)
    return TaggedSentence(tokens, tags)


def _without_strays(placed: Iterator[_Placed], skipped: progress.Skipped | None) -> Iterator[TaggedSentence]:
    """Refuse a tag that has no place among tags of spans, such as a zero typed for O."""
    counts: Counter[str] = Counter()
    while batch := list(islice(placed, _CHECKED_SENTENCES)):
        counts.update(chain.from_iterable(sentence.tags for _, sentence in batch))
        strays = stray_tags(counts)
        labelled = [tag for tag, _ in counts.most_common() if letter_and_label(tag)[1]] if strays is not None else []
        has_bare = labelled and any(tag == letter_and_label(tag)[0] != OUTSIDE for tag in counts)
        for where, (tokens, tags) in batch:
            faults = [place for place, tag in enumerate(tags) if tag in strays] if strays else []
            faults += [span.start for span in spans_of(tags) if not span.label] if has_bare else []
            if faults:
                usual = " and ".join(map(repr, filter(None, [*labelled[:1], outside_tag(counts)])))
                fault = f"{tags[faults[0]]!r:.40} is not like the other tags, which mark spans ({usual or 'B and I'})"
                refuse_or_skip(f"{where(faults[0])}: {fault}. Mend it, or remove its sentence.", skipped)
            elif tokens:
                yield TaggedSentence(tokens, tags)
