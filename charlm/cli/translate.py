"""`charlm translate`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, with_flags
from charlm.cli.inputs import Sentences, note_if_waiting, note_unknown, one_line, open_as, record_batches, with_records
from charlm.errors import OptionError
from charlm.jobs.formats import LexiconWriter
from charlm.kinds.translator.model import TranslateOptions, Translation, Translator
from charlm.options import option
from charlm.text import files
from charlm.text.files import Records
from charlm.text.pairs import SourceReading, with_features


@dataclass(frozen=True, kw_only=True)
class _Options(TranslateOptions):
    format: str | None = option(
        None,
        "Print source<TAB>prob<TAB>output for each output, for Kaldi or the Montreal Forced Aligner.",
        choices=("lexicon",),
    )


@with_flags
def translate_command(
    *,
    sentences: Sentences = None,
    model_path: ModelPath = None,
    file: Annotated[
        str | None, typer.Option("-f", "--file", metavar="FILE", help="Translate this file's lines.")
    ] = None,
    options: _Options,
    reading: SourceReading,
    as_json: AsJson = False,
) -> None:
    """Give the likeliest output for each source text, by beam search.

    In a pipe, each source gets one line, with a tab between its -n outputs.

    Example: charlm translate -n 3 한국어 -m checkpoints/romanisation.safetensors
    """
    if options.format and as_json:
        raise OptionError("Give only one of --format and --json.")
    model = open_as(model_path, Translator)
    model.check_reading(reading)
    lexicon, writer = model.lexicon_of(options, reading), LexiconWriter()
    done, cut, noted = 0, 0, False
    for batch in _batches(sentences or [], file, reading):
        searched = (text[:1000].strip() for text in batch.texts if not lexicon.find(text))
        if not noted and (unknown := model.stored.source.unknown(list(searched))):
            note_unknown(
                list(dict.fromkeys(unknown))[:5], "It translates what is around such text, if there is anything."
            )
            noted = True
        rows = iter(batch.rows)
        for results in model.translated(batch.texts, options, lexicon, done + 1):
            done, cut = done + len(results), cut + sum(result.finish == "length" for result in results)
            if as_json:
                own_rows = batch._replace(rows=list(islice(rows, len(results))))
                console.write_json(with_records((result.as_json() for result in results), own_rows))
            elif options.format:
                console.write("".join(writer.text(result.source, result.hyps) for result in results))
            elif console.on_terminal():
                _show(results)
            else:
                lines = ("\t".join(one_line(each.text) for each in result.hyps) for result in results)
                console.write("".join(line + "\n" for line in lines))
    for note in writer.notes():
        console.note(note)
    if cut:
        console.note(f"Outputs that were cut short: {cut:,}. --max-length gives more room.")


def _batches(sentences: list[str], file: str | None, reading: SourceReading) -> Iterator[Records]:
    if reading.feature_column is None:
        yield from record_batches(sentences, file, reading)
        return
    if sentences and (file or sentences != [files.STDIN]):
        raise OptionError("--feature-column reads a file or stdin. In an argument, put a tab before the features.")
    note_if_waiting(file or files.STDIN)
    for path in files.files_in(file or files.STDIN):
        for rows in files.read_rows(path, reading, reading.source_columns()):
            yield Records([with_features(*row.values) for row in rows], [row.original for row in rows], rows=rows)


def _show(results: list[Translation]) -> None:
    from rich.text import Text

    screen = console.rich_console()
    for result in results:
        source = Text(console.visible(one_line(result.source)) + "  →  ", "dim")
        for rank, (text, score) in enumerate(result.hyps):
            lead = " " * min(source.cell_len, 30) if rank else source
            text = console.visible(one_line(text)) + "…" * (result.finish == "length" and not rank)
            line = Text.assemble(lead, (text, "" if rank else "bold"), (f"  {math.exp(score):.1%}", "cyan"))
            line = Text.assemble(source, "?") if result.text is None else line
            screen.print(line if result.source else "", soft_wrap=True)
