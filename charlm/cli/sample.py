"""`charlm sample`."""

import sys
import time

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, with_flags
from charlm.cli.models import note_unknown, open_model
from charlm.kinds.language.generation import Writer
from charlm.kinds.language.options import SampleOptions
from charlm.kinds.language.prompts import Prompt, unspellable
from charlm.kinds.language.results import Sample
from charlm.text.cleaning import clean_prompt
from charlm.text.tokenizers import Tokenizer

FEWER_THAN_ASKED = 3
_FLUSH_SECONDS = 0.02


@with_flags
def command(*, model: ModelPath = None, options: SampleOptions, as_json: AsJson = False) -> None:
    """Write new text.

    Example: charlm sample -n 20 --temperature 0.8 --novel --suffix ia
    """
    language_model = open_model(model)
    writer = language_model.writer(options)
    tokenizer = language_model.parts.tokenizer
    _note_prompt(tokenizer, writer.prompt)
    terminal = console.on_terminal() and not as_json
    between = "\n" if language_model.parts.corpus.unit == "paragraph" else ""
    written = cut = copies = 0
    pending, flushed = "", 0.0
    for item in writer.write():
        if isinstance(item, Sample):
            written += 1
            cut += item.finish == "length"
            if as_json:
                console.write_json([item.as_json()])
                continue
            if terminal and item.novel is False:
                copies += 1
                console.write(pending)
                sys.stdout.write(typer.style(" *", dim=True))
                pending = ""
            pending += "\n" + (between if written < writer.count else "")
        elif not as_json:
            pending += item
        if time.monotonic() > flushed + _FLUSH_SECONDS or options.novel or options.steered:
            console.write(pending)
            pending, flushed = "", time.monotonic()
    console.write(pending)
    if copies:
        console.note(f"* {copies} of {written} are copies of the corpus. --novel gives only new ones.")
    if cut:
        console.note(f"{cut} of {written} were cut at {writer.max_length:,} characters. --max-length sets the limit.")
    if written < writer.count:
        kind = "novel samples" if options.novel else "samples"
        if options.steered:
            kind += " that meet the constraints"
        console.note(f"Found only {written} of {writer.count} {kind}. {_advice(tokenizer, options, writer, written)}")
        raise typer.Exit(FEWER_THAN_ASKED)


def _note_prompt(tokenizer: Tokenizer, prompt: Prompt) -> None:
    as_bytes = tokenizer.kind == "sentencepiece"
    if prompt.text and (unknown := unspellable(tokenizer, prompt.text) if as_bytes else prompt.unknown):
        reading = "bytes" if as_bytes else "<UNK>"
        note_unknown(list(dict.fromkeys(unknown))[:8], f"It stays in the prompt, and is read as {reading}.")


def _advice(tokenizer: Tokenizer, options: SampleOptions, writer: Writer, written: int) -> str:
    if not options.steered:
        return "A higher --temperature may give more."
    if written:
        return "Looser constraints may give more."
    if unknown := tokenizer.encode([clean_prompt(options.suffix), clean_prompt(options.contains)]).unknown:
        return f"The model does not know {console.quoted(list(dict.fromkeys(unknown))[:8])}."
    return (
        "Check that they agree with each other and with the prompt, "
        f"and that the model's tokens can meet them in {writer.max_length:,} characters (--max-length)."
    )
