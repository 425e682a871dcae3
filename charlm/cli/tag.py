"""`charlm tag`."""

from dataclasses import dataclass
from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, with_flags
from charlm.cli.inputs import Sentences, open_as, record_batches, with_records
from charlm.errors import OptionError
from charlm.kinds.tagger.model import Tagged, Tagger, TagOptions
from charlm.options import Options, option
from charlm.text.files import Reading

_COLOURS = ("cyan", "magenta", "green", "yellow", "blue", "red")


@dataclass(frozen=True, kw_only=True)
class Layout(Options):
    format: str | None = option(None, "Print CoNLL: a token, a tab and its tag on each line.", choices=("conll",))


@with_flags
def tag_command(
    *,
    sentences: Sentences = None,
    model_path: ModelPath = None,
    file: Annotated[str | None, typer.Option("-f", "--file", metavar="FILE", help="Tag this file's lines.")] = None,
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
    model = open_as(model_path, Tagger)
    for batch in record_batches(sentences or [], file, reading):
        results = [result for run in model.tagged(batch.texts, options) for result in run]
        if as_json:
            console.write_json(with_records((result.as_json() for result in results), batch))
        elif layout.format:
            console.write("".join([_joined(result, "{}\t{}\n", "") + "\n" for result in results]))
        elif console.on_terminal():
            _show(results, model)
        else:
            console.write("".join([_joined(result, "{}/{}", " ") + "\n" for result in results]))


def _joined(result: Tagged, form: str, joint: str) -> str:
    return joint.join(map(form.format, result.tokens, result.tags))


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
