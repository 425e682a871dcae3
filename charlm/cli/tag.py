"""`charlm tag`."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count, islice
from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, with_flags
from charlm.cli.inputs import Sentences, note_if_waiting, open_as, record_batches, with_records
from charlm.errors import OptionError
from charlm.kinds.tagger.model import Tagged, Tagger, TagOptions
from charlm.kinds.tagger.passages import Passage
from charlm.options import Options, option
from charlm.text import files
from charlm.text.cleaning import single_spaced
from charlm.text.conll_rewriting import Chunk, TokenColumns, conll_layout, conllu_sentence, usual_conllu_column
from charlm.text.files import Reading, Records

_COLOURS = ("cyan", "magenta", "green", "yellow", "blue", "red")


@dataclass(frozen=True, kw_only=True)
class Layout(Options):
    format: str | None = option(
        None,
        "Print CoNLL, with a token and its tag on each line, or CoNLL-U. A file of that form keeps its other columns.",
        choices=("conll", "conllu"),
    )
    conll: bool = option(False, "The input has a token on each line, though neither its name nor its columns show it.")


@with_flags
def tag_command(
    *,
    sentences: Sentences = None,
    model_path: ModelPath = None,
    file: Annotated[
        str | None, typer.Option("-f", "--file", metavar="FILE", help="Tag this text, CoNLL or CoNLL-U file.")
    ] = None,
    options: TagOptions,
    layout: Layout,
    reading: Reading,
    as_json: AsJson = False,
) -> None:
    """Tag each token of a sentence, and find spans such as named entities.

    Example: charlm tag "Teddy Roosevelt was here" -m people.safetensors
    """
    if as_json and layout.format:
        raise OptionError("Give --json or --format, not both.")
    arguments = [] if sentences == [files.STDIN] and file is None else sentences
    if layout.conll and (reading.raw or arguments):
        raise OptionError("--conll reads a file or stdin as columns. Leave out any sentences and --raw.")
    model = open_as(model_path, Tagger)
    printer = _Printer(model, options, "json" if as_json else layout.format)
    if arguments:
        printer.texts(record_batches(arguments, file, reading, options.unit))
        return
    for path in files.files_in(files.STDIN if file is None else file):
        note_if_waiting(path)
        columns, lines = None, files.split_lines(path, reading)
        if not reading.raw:
            columns, lines = conll_layout(files.name_of(path), lines, reading, model.stored.tagset.tags, layout.conll)
        if columns:
            checked = files.checked_lines(lines, files.name_of(path), reading, None)
            for chunks in columns.chunks(checked, reading.skip_bad):
                printer.chunks(chunks, columns)
        elif files.can_reread(path):
            printer.texts(record_batches([], str(path), reading, options.unit))
        else:
            printer.texts(files.read_units(path, reading, options.unit, lines))


class _Printer:
    """Tags its input, and prints the results in one `form`."""

    def __init__(self, model: Tagger, options: TagOptions, form: str | None) -> None:
        tagset = model.stored.tagset
        self._model, self._options, self._form = model, options, form
        self._column = model.stored.conllu_column or usual_conllu_column(tagset.tags, bool(tagset.scheme))
        self._sentence_ids = count(1)

    def texts(self, batches: Iterable[Records]) -> None:
        for batch in batches:
            self._print(self._tagged(batch.texts), batch)

    def chunks(self, chunks: list[Chunk], columns: TokenColumns) -> None:
        results = iter(self._tagged([sentence.tokens for chunk in chunks for sentence in chunk.sentences]))
        for chunk in chunks:
            own = list(islice(results, len(chunk.sentences)))
            if self._form == ("conllu" if columns.is_conllu else "conll"):
                tags = [tag for _, result in own for tag in result.tags]
                console.write(columns.rewritten(chunk, tags, self._column))
            else:
                self._print(own, Records([], []), chunk.comments)

    def _tagged(self, texts: Iterable[str | list[str]]) -> list[tuple[Passage, Tagged]]:
        passages = (self._model.passage(text, self._options) for text in texts)
        return list(self._model.tagged(passages, self._options.thread_count))

    def _print(self, results: list[tuple[Passage, Tagged]], batch: Records, comments: str = "") -> None:
        if self._form == "json":
            console.write_json(with_records((result.as_json() for _, result in results), batch))
        elif self._form == "conllu":
            console.write("".join([self._conllu(*each, comments) for each in results]))
        elif self._form == "conll":
            sentences = ((result, part) for each, result in results for part in each.sentences() or [slice(0)])
            console.write("".join([_joined(result, "{}\t{}\n", "", part) + "\n" for result, part in sentences]))
        elif console.on_terminal():
            _show([result for _, result in results], self._model)
        else:
            console.write("".join([_joined(result, "{}/{}", " ", slice(None)) + "\n" for _, result in results]))

    def _conllu(self, passage: Passage, result: Tagged, comments: str) -> str:
        """An empty passage gives nothing, for CoNLL-U has no empty sentence."""
        sentences = []
        for part in passage.sentences():
            bounds = passage.bounds[part]
            text = single_spaced(passage.text[bounds[0][0] : bounds[-1][1]])
            opening = "# newpar\n" if self._options.unit == "paragraph" and not part.start else ""
            header = comments or f"{opening}# sent_id = {next(self._sentence_ids)}\n# text = {text}\n"
            rows = conllu_sentence(passage.text, result.tokens[part], bounds, result.tags[part], self._column)
            sentences.append(f"{header}{rows}\n")
        return "".join(sentences)


def _joined(result: Tagged, form: str, joint: str, part: slice) -> str:
    return joint.join(map(form.format, result.tokens[part], result.tags[part]))


def _show(results: list[Tagged], model: Tagger) -> None:
    """Each span, or else each token, with its label in that label's colour."""
    from rich.text import Text

    screen = console.rich_console()
    colours = {label: _COLOURS[place % len(_COLOURS)] for place, label in enumerate(model.stored.tagset.labels)}
    for result in results:
        pieces: list[tuple[str, str]] = []
        if model.stored.tagset.scheme is None:
            for token, tag in zip(result.tokens, result.tags, strict=True):
                pieces += [(token, ""), (f"/{tag} ", colours[tag])]
        else:
            shown = 0
            for span in result.spans:
                colour = colours[span.label]
                pieces += [(result.text[shown : span.start], ""), ("[", colour), (span.text, f"bold {colour}")]
                pieces.append((f" {span.label}]" if span.label else "]", colour))
                shown = span.end
            pieces.append((result.text[shown:], ""))
        line = Text.assemble(*((console.visible(text.replace("\n", " ")), style) for text, style in pieces))
        line.rstrip()
        screen.print(line, soft_wrap=True)
