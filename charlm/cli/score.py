"""`charlm score`."""

import codecs
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, with_flags
from charlm.cli.inputs import Sentences, one_line, record_batches, with_records
from charlm.cli.models import note_unknown, open_model
from charlm.errors import OptionError
from charlm.jobs.formats import FormatOptions, Formatter
from charlm.kinds.language.results import Score
from charlm.kinds.language.scoring import first_unknowns
from charlm.text.files import Reading
from charlm.text.tokenizers import Tokenizer

if TYPE_CHECKING:
    from rich.text import Text

_SURPRISE_STYLES = {2.0: "green", 5.0: "yellow", 9.0: "red", math.inf: "bold white on red"}  # by bits


@with_flags
def command(
    *,
    sentences: Sentences = None,
    model: ModelPath = None,
    file: Annotated[str | None, typer.Option("-f", "--file", metavar="FILE", help="Score this file's lines.")] = None,
    options: FormatOptions,
    reading: Reading,
    as_json: AsJson = False,
) -> None:
    """Give the log probability of each sentence.

    Example: charlm score emma xqzt --tokens
    """
    if options.format and as_json:
        raise OptionError("Give only one of --format and --json.")
    language_model = open_model(model)
    formatter = Formatter(language_model, options)
    noted = False
    for number, batch in enumerate(record_batches(sentences or [], file, reading, options.unit)):
        texts = batch.texts
        scores, lines = formatter.format(texts) if options.format else (language_model.score_clean(texts, options), [])
        if not noted and (unknown := first_unknowns(text for score in scores for text in score.unknown_texts)):
            note_unknown(unknown)
            noted = True
        if options.format:
            console.write("".join(f"{line}\n" for line in lines))
        elif as_json:
            console.write_json(with_records((score.as_json() for score in scores), batch))
        elif console.on_terminal():
            _show(scores, language_model.parts.tokenizer, options.tokens, first=number == 0)
        else:
            console.write("".join(map(_plain, scores)))


def _plain(score: Score) -> str:
    """One line for each text, and one more, indented, for each of its tokens."""
    line = f"{score.log_prob:.6f}\t{one_line(score.text)}\n"
    if score.steps:
        line += "".join(f"\t{step.log_prob:.6f}\t{one_line(step.token)}\n" for step in score.steps)
    return line


def _show(scores: Sequence[Score], tokenizer: Tokenizer, tokens: bool, first: bool) -> None:
    from rich.text import Text

    terminal = console.rich_console()
    if first:
        heading = Text(f"{'log prob':>10}  {'bits/char':>9}  text", "bold")
        if tokens:
            heading.append("   surprise in bits:", "not bold dim")
            for limit, style in _SURPRISE_STYLES.items():
                heading.append(" ").append(f"<{limit:g}" if limit < math.inf else "more", f"not bold {style}")
        terminal.print(heading)
    for score in scores:
        figures = f"{console.figure(score.log_prob):>10}  {console.figure(score.bits_per_char):>9}  "
        text = _coloured(score, tokenizer) if tokens else Text(console.visible(one_line(score.text)))
        terminal.print(Text(figures) + text, soft_wrap=True)


def _coloured(score: Score, tokenizer: Tokenizer) -> "Text":
    from rich.text import Text

    text, bits = Text(), 0.0
    decoder = codecs.getincrementaldecoder("utf-8")()
    for step, surface in zip(score.steps or [], tokenizer.surfaces(tokenizer.encode([score.text])), strict=False):
        # The bytes of one character add up their surprise.
        bits -= step.log_prob / math.log(2)
        if shown := decoder.decode(surface) if surface else "⏎":
            style = next(style for limit, style in _SURPRISE_STYLES.items() if bits < limit)
            text.append(console.visible(one_line(shown)), style)
            bits = 0.0
    return text
