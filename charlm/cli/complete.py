"""`charlm complete` and `charlm correct`."""

from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, argument_text, with_flags
from charlm.cli.inputs import Sentences, one_line, open_model, record_batches, with_records
from charlm.kinds.language.options import CompleteOptions, CorrectOptions
from charlm.kinds.language.results import Completed, Corrected
from charlm.text import files
from charlm.text.cleaning import clean_prompt, normalize
from charlm.text.files import Reading, Records

_Typed = Annotated[list[str] | None, typer.Argument(metavar="TEXT", help="What was typed. Default: stdin's lines.")]
_File = Annotated[str | None, typer.Option("-f", "--file", metavar="FILE", help="Read this file's lines.")]


@with_flags
def complete_command(
    *,
    texts: _Typed = None,
    model_path: ModelPath = None,
    file: _File = None,
    options: CompleteOptions,
    reading: Reading,
    as_json: AsJson = False,
) -> None:
    """Autocomplete the last word of each text, or its line.

    After a space, it predicts the next word. In a pipe, each text gets one line, with a tab between its completions.

    Example: charlm complete "I am very much obl" -k 5
    """
    model = open_model(model_path)
    model.runtime.start(options.label)  # a wrong label is refused before any input is awaited
    arguments = [] if texts == [files.STDIN] else texts or []
    for batch in record_batches(texts or [], file, model.reading(reading)):
        for index, typed in enumerate(map(argument_text, arguments) if arguments else _as_typed(batch)):
            result = model.completer.complete(clean_prompt(typed), options)
            if as_json:
                _write_json(result, batch, index)
            elif console.on_terminal():
                _show_completions(result)
            else:
                console.write("\t".join(each.text.replace("\t", "\\t") for each in result.completions) + "\n")


def _as_typed(batch: Records) -> list[str]:
    """The texts with the whitespace at their ends, which says that the last word is finished."""
    written = [row.cells for row in batch.rows] or [[line.rstrip("\r\n")] for line in batch.originals]
    return [
        next((cell for cell in cells if isinstance(cell, str) and normalize(cell).rstrip() == text), text)
        for text, cells in zip(batch.texts, written, strict=True)
    ]


def _show_completions(result: Completed) -> None:
    from rich.text import Text

    screen = console.rich_console()
    screen.print(Text(console.visible(one_line(result.text)) + "…", "dim"), soft_wrap=True)
    for each in result.completions:
        screen.print(Text.assemble((f"{each.prob:8.2%}  ", "cyan"), console.visible(each.text)), soft_wrap=True)
    if not result.completions:
        screen.print("  The model knows no completion.")


@with_flags
def correct_command(
    *,
    sentences: Sentences = None,
    model_path: ModelPath = None,
    file: _File = None,
    options: CorrectOptions,
    reading: Reading,
    as_json: AsJson = False,
) -> None:
    """Correct typos, or restore spaces, letter case and accents.

    Example: charlm correct "iam verymuch obliged" --fix spaces,case
    """
    model = open_model(model_path)
    model.corrector.check(options)
    for batch in record_batches(sentences or [], file, model.reading(reading)):
        for index, result in enumerate(model.corrector.correct(batch.texts, options)):
            if as_json:
                _write_json(result, batch, index)
            elif console.on_terminal():
                _show_edits(result)
            else:
                console.write(one_line(result.text) + "\n")


def _show_edits(result: Corrected) -> None:
    """The corrected text, with what was put in underlined, and the letter after what was only taken out."""
    from rich.text import Text

    is_edited, shift = [False] * len(result.text), 0
    for edit in result.edits:
        start = min(edit.start + shift, len(result.text) - 1)
        is_edited[start : start + max(1, len(edit.text))] = [True] * max(1, len(edit.text))
        shift += len(edit.text) - (edit.end - edit.start)
    styles = ("bold underline green" if each else "" for each in is_edited)
    line = Text.assemble(*zip(map(console.visible, result.text), styles, strict=True))
    console.rich_console().print(line, soft_wrap=True)


def _write_json(result: Completed | Corrected, batch: Records, index: int) -> None:
    console.write_json(with_records([result.as_json()], batch._replace(rows=batch.rows[index : index + 1])))
