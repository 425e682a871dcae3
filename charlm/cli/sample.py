"""`charlm sample` and `charlm next`."""

import re
import sys
from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, argument_text, with_flags
from charlm.cli.inputs import note_unknown, open_model
from charlm.errors import OptionError
from charlm.kinds.language.options import NextOptions, SampleOptions
from charlm.kinds.language.results import Sample
from charlm.kinds.language.sampling import Sampler
from charlm.kinds.language.scoring import first_unknowns
from charlm.text.cleaning import clean_prompt
from charlm.text.tokenizers import Tokenizer

FEWER_THAN_ASKED = 3
_LAST_WORD = re.compile(r"\s+\S{0,30}\Z")  # a longer one is no word: the script may have no spaces
_RULE = "─" * 20
_BAR_WIDTH = 30


@with_flags
def sample_command(
    *,
    # Taken only so that the error can name the flag.
    stray: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="--prompt TEXT")] = None,
    model: ModelPath = None,
    options: SampleOptions,
    as_json: AsJson = False,
) -> None:
    """Generate text.

    Example: charlm sample -n 20 --temperature 0.8 --novel --suffix ia
    """
    if stray:
        prompt = console.shell_quoted(" ".join(stray))
        raise OptionError(f"`charlm sample` takes no text by itself. To continue it, write --prompt {prompt}")
    language_model = open_model(model)
    sampler = language_model.sampler(options)
    tokenizer = language_model.stored.tokenizer
    if unknown := first_unknowns(sampler.prompt.unknown):
        note_unknown(unknown, f"It stays in the prompt, and is read as {'bytes' if tokenizer.has_bytes else '<UNK>'}.")
    is_marked = console.on_terminal() and not as_json
    gap = "\n" if language_model.stored.corpus.unit == "paragraph" or options.length else ""
    if is_marked and (gap or "\n" in sampler.prompt.text):
        gap = _RULE + "\n"  # an empty line could be part of a sample
    printer = _Printer(gap, is_marked)
    written = cut = copies = 0
    for item in sampler.samples():
        if isinstance(item, str):
            if not as_json:
                printer.begin(item)
            continue
        written += len(item)
        cut += sum(sample.finish == "length" for sample in item)
        if as_json:
            console.write_json(sample.as_json() for sample in item)
        elif is_marked:
            copies += sum(sample.novel is False for sample in item)
            for sample in item:
                printer.finish([sample], _mark(sample, show_label=options.label is None))
        else:
            printer.finish(item)
    if copies and options.length:
        console.note("* A sequence here is a copy from the corpus. --novel gives only new ones.")
    elif copies:
        console.note(f"* {copies} of {written} are copies of the corpus. --novel gives only new ones.")
    if cut:
        console.note(f"{cut} of {written} were cut at {sampler.max_length:,} characters. --max-length sets the limit.")
    if written < sampler.count:
        kind = "novel samples" if options.novel else "samples"
        if options.steered:
            kind += " that meet the constraints"
        console.note(f"Found only {written} of {sampler.count} {kind}. {_advice(tokenizer, options, sampler, written)}")
        raise typer.Exit(FEWER_THAN_ASKED)


class _Printer:
    """Prints samples, one of which may have begun in fragments. `gap` goes between two.

    With `whole_words`, a fragment's last word is held back, and a sample that was cut loses its last word.
    """

    def __init__(self, gap: str, whole_words: bool) -> None:
        self._gap, self._whole_words = gap, whole_words
        self._before, self._held, self._shown = "", "", 0

    def begin(self, fragment: str) -> None:
        text = self._held + fragment
        shown = _LAST_WORD.sub("", text) if self._whole_words else text
        console.write(self._before + shown)
        self._before, self._held, self._shown = "", text[len(shown) :], self._shown + len(shown)

    def finish(self, samples: list[Sample], mark: str = "") -> None:
        text = self._before + f"\n{self._gap}".join(map(self._text, samples))[self._shown :]
        if mark:
            console.write(text)
            sys.stdout.write(typer.style(console.visible(mark), dim=True))
            text = ""
        console.write(text + "\n")
        self._before, self._held, self._shown = self._gap, "", 0

    def _text(self, sample: Sample) -> str:
        last = sample.text[-1:]
        if not self._whole_words or sample.finish != "length" or not (last.isalnum() or last.isspace()):
            return sample.text
        kept = _LAST_WORD.sub("", sample.continuation) or sample.continuation
        return sample.text.removesuffix(sample.continuation) + kept


def _mark(sample: Sample, show_label: bool) -> str:
    """What a terminal shows after a sample."""
    label = f"  ({sample.label})" if show_label and sample.label is not None else ""
    return (" …" if sample.finish == "length" else "") + (" *" if sample.novel is False else "") + label


def _advice(tokenizer: Tokenizer, options: SampleOptions, sampler: Sampler, written: int) -> str:
    rules = {"--exclude": options.exclude, "--unlike": options.unlike, "--no-repeat": options.no_repeat}
    rules["--max-copy"] = options.max_copy
    limiting = " or ".join(flag for flag, given in rules.items() if given)
    if not options.steered:
        return f"A higher --temperature{f', or a looser {limiting},' if limiting else ''} may give more."
    if written:
        return "Looser constraints may give more."
    if unknown := tokenizer.encode([clean_prompt(options.suffix), clean_prompt(options.contains)]).unknown:
        return f"The model does not know {console.quoted(first_unknowns(unknown))}."
    return (
        f"Check that they agree with each other and with {limiting or 'the prompt'}, "
        f"and that the model's tokens can meet them in {sampler.max_length:,} characters (--max-length)."
    )


@with_flags
def next_command(
    text: Annotated[str, typer.Argument(help="The text so far. Default: none.", show_default=False)] = "",
    *,
    model: ModelPath = None,
    options: NextOptions,
    as_json: AsJson = False,
) -> None:
    """List the likeliest next tokens.

    Example: charlm next emm -k 5
    """
    predictions, unknown = open_model(model).predict(argument_text(text), options)
    if unknown:
        note_unknown(first_unknowns(unknown), "It is read as <UNK>.")
    if as_json:
        console.write_json(prediction.as_json() for prediction in predictions)
    elif console.on_terminal():
        table = console.table("token", "prob", "", text_columns=["token", ""])
        for each in predictions:
            shown = _on_one_line(each.token).replace(" ", "␣")
            table.add_row(console.visible(shown), f"{each.prob:.2%}", "█" * round(each.prob * _BAR_WIDTH))
        console.rich_console().print(table)
    else:
        console.write("".join(f"{each.prob:.6g}\t{_on_one_line(each.token)}\n" for each in predictions))


def _on_one_line(token: str) -> str:
    return token.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r").replace("\t", "\\t")
