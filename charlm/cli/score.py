"""`charlm score` and `charlm perplexity`."""

import codecs
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, with_flags
from charlm.cli.inputs import (
    Sentences,
    note_if_waiting,
    note_unknown,
    one_line,
    open_model,
    record_batches,
    with_records,
)
from charlm.errors import OptionError
from charlm.jobs.formats import FormatOptions, Formatter
from charlm.kinds.language.options import PerplexityOptions
from charlm.kinds.language.results import Perplexity, Score
from charlm.kinds.language.scoring import Steps, first_unknowns
from charlm.text import files
from charlm.text.files import Reading

if TYPE_CHECKING:
    from rich.text import Text

_SURPRISE_STYLES = {2.0: "green", 5.0: "yellow", 9.0: "red", math.inf: "bold white on red"}  # by bits
_STEPS_AT_ONCE, _WRITTEN_CHARACTERS = 1024, 2**16
_COUNTS = ("sequences", "tokens", "unknown")
_DIGITS = {"log_prob": 2, "perplexity": 3, "bits_per_char": 4}


@with_flags
def score_command(
    *,
    sentences: Sentences = None,
    model: ModelPath = None,
    file: Annotated[str | None, typer.Option("-f", "--file", metavar="FILE", help="Score this file's lines.")] = None,
    options: FormatOptions,
    reading: Reading,
    as_json: AsJson = False,
) -> None:
    """Give the log probability of each sentence, in nats.

    Example: charlm score emma xqzt --tokens
    """
    if options.format and as_json:
        raise OptionError("Give only one of --format and --json.")
    language_model = open_model(model)
    language_model.score_clean([], options)  # a wrong label is refused before any input is awaited
    formatter = Formatter(language_model, options)
    noted = False
    # A line for Kaldi starts with an id, so a file of them looks like a table.
    reading = replace(reading, raw=True) if options.format == "kaldi" else language_model.reading(reading)
    whole = language_model.stored.corpus.unit == "paragraph" and not options.format
    for number, batch in enumerate(record_batches(sentences or [], file, reading, options.unit, whole)):
        texts, own = batch.texts, replace(options, unit="paragraph") if batch.whole else options
        scores, lines = formatter.format(texts) if options.format else (language_model.score_clean(texts, own), [])
        if not noted and (unknown := first_unknowns(text for score in scores for text in score.unknown_texts)):
            note_unknown(unknown)
            noted = True
        if options.format:
            console.write("".join(f"{line}\n" for line in lines))
        elif as_json and options.tokens:
            heads = with_records((score.as_json(steps=False) for score in scores), batch)
            _write_parts(_json_with_steps(heads, scores), as_json=True)
        elif as_json:
            console.write_json(with_records((score.as_json() for score in scores), batch))
        elif console.on_terminal():
            _show(scores, options.tokens, first=number == 0)
        elif options.tokens:
            _write_parts(_plain_with_steps(scores))
        else:
            console.write("".join(map(_plain, scores)))


def _plain(score: Score) -> str:
    return f"{score.log_prob:.6f}\t{one_line(score.text)}\n"


def _plain_with_steps(scores: Sequence[Score]) -> Iterator[str]:
    """One line for each text, and one more, indented, for each of its tokens."""
    for score in scores:
        yield _plain(score)
        yield from (f"\t{step.log_prob:.6f}\t{one_line(step.token)}\n" for step in score.steps or ())


def _json_with_steps(heads: Iterable[dict[str, Any]], scores: Sequence[Score]) -> Iterator[str]:
    """Each object in parts, for the steps of one long line would not fit in memory."""
    for head, score in zip(heads, scores, strict=True):
        yield console.json_text(head).removesuffix("}") + ', "steps": ['
        steps, comma = iter(score.steps or ()), ""
        while some := [step.as_json() for step in islice(steps, _STEPS_AT_ONCE)]:
            yield comma + console.json_text(some)[1:-1]
            comma = ", "
        yield "]}\n"


def _write_parts(parts: Iterable[str], as_json: bool = False) -> None:
    pending = ""
    for part in parts:
        pending += part
        if len(pending) > _WRITTEN_CHARACTERS:
            console.write(pending, as_json)
            pending = ""
    console.write(pending, as_json)


def _show(scores: Sequence[Score], tokens: bool, first: bool) -> None:
    from rich.text import Text

    terminal = console.rich_console()
    if first:
        heading = Text(f"{'log prob (nats)':>15}  {'bits/char':>9}  text", "bold")
        if tokens:
            heading.append("   surprise in bits:", "not bold dim")
            for limit, style in _SURPRISE_STYLES.items():
                heading.append(" ").append(f"<{limit:g}" if limit < math.inf else "more", f"not bold {style}")
        terminal.print(heading)
    for score in scores:
        figures = f"{console.figure(score.log_prob):>15}  {console.figure(score.bits_per_char):>9}  "
        text = _coloured(score.steps) if isinstance(score.steps, Steps) else Text(console.visible(one_line(score.text)))
        terminal.print(Text(figures) + text, soft_wrap=True)


def _coloured(steps: Steps) -> "Text":
    from rich.text import Text

    text, bits = Text(), 0.0
    decoder = codecs.getincrementaldecoder("utf-8")()
    for step, surface in zip(steps, steps.surfaces(), strict=True):
        # The bytes of one character add up their surprise.
        bits -= step.log_prob / math.log(2)
        if shown := decoder.decode(surface) if surface else "⏎":
            style = next(style for limit, style in _SURPRISE_STYLES.items() if bits < limit)
            text.append(console.visible(one_line(shown)), style)
            bits = 0.0
    return text


@with_flags
def perplexity_command(
    *,
    paths: Annotated[list[str], typer.Argument(metavar="FILE", help="Files, folders, or - for stdin.")],
    model: ModelPath = None,
    options: PerplexityOptions,
    as_json: AsJson = False,
) -> None:
    """Measure how well the model predicts whole files.

    Example: charlm perplexity test.txt --json
    """
    language_model = open_model(model)
    noted = False
    for file in paths:
        note_if_waiting(file)
        result = language_model.score_file(file, options)
        if not result.sequences:
            console.note(f"{files.name_of(file)} is empty, or only whitespace, so there is nothing to measure.")
        if result.unknown_texts and not noted:
            note_unknown(result.unknown_texts)
            noted = True
        if as_json:
            console.write_json([result.as_json()])
        elif console.on_terminal():
            _show_perplexity(file, _figures(result))
        else:
            pairs = [f"{name}={figure.replace(',', '')}" for name, figure in _figures(result).items()]
            console.write("\t".join([one_line(file), *pairs]) + "\n")


def _figures(result: Perplexity) -> dict[str, str]:
    counts = {name: f"{getattr(result, name):,}" for name in _COUNTS}
    return counts | {name: console.figure(getattr(result, name), digits) for name, digits in _DIGITS.items()}


def _show_perplexity(file: str, figures: dict[str, str]) -> None:
    """The name goes above its figures, which fill most of a narrow terminal."""
    table = console.table(*figures)
    table.add_row(*figures.values())
    terminal = console.rich_console()
    terminal.print(console.visible(file), style="bold cyan", soft_wrap=True)
    terminal.print(table)
