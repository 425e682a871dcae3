"""`charlm sample`."""

import sys
import time

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, with_flags
from charlm.cli.models import note_unknown, open_model
from charlm.config import SampleOptions
from charlm.results import Sample

FEWER_THAN_ASKED = 3
_FLUSH_SECONDS = 0.02


@with_flags
def command(*, model: ModelPath = None, options: SampleOptions, as_json: AsJson = False) -> None:
    """Write new text.

    Example: charlm sample -n 20 --temperature 0.8 --novel
    """
    language_model = open_model(model)
    writer = language_model._writer(options)
    if writer.prompt.unknown:
        note_unknown(list(dict.fromkeys(writer.prompt.unknown))[:8], "It stays in the prompt, and is read as <UNK>.")
    terminal = console.on_terminal() and not as_json
    between = "\n" if language_model._parts.corpus.unit == "paragraph" else ""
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
        if time.monotonic() > flushed + _FLUSH_SECONDS or options.novel:
            console.write(pending)
            pending, flushed = "", time.monotonic()
    console.write(pending)
    if copies:
        console.note(f"* {copies} of {written} are copies of the corpus. --novel gives only new ones.")
    if cut:
        console.note(f"{cut} of {written} were cut at {writer.max_length:,} characters. --max-length sets the limit.")
    if written < writer.count:
        console.note(f"Found only {written} of {writer.count} novel samples. A higher --temperature may give more.")
        raise typer.Exit(FEWER_THAN_ASKED)
