"""`charlm translate`."""

import math
from itertools import islice
from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, with_flags
from charlm.cli.inputs import Sentences, one_line, record_batches, with_records
from charlm.cli.models import note_unknown, open_as
from charlm.kinds.translator.model import TranslateOptions, Translation, Translator
from charlm.text.files import Reading


@with_flags
def command(
    *,
    sentences: Sentences = None,
    model_path: ModelPath = None,
    file: Annotated[str | None, typer.Option("-f", "--file", metavar="FILE", help="Translate its lines.")] = None,
    options: TranslateOptions,
    reading: Reading,
    as_json: AsJson = False,
) -> None:
    """Write the likeliest output for each source.

    In a pipe, each source gets one line, with a tab between its -n outputs.

    Example: charlm translate -n 3 한국어 -m checkpoints/romanisation.safetensors
    """
    model = open_as(model_path, Translator)
    done, cut, noted = 0, 0, False
    for batch in record_batches(sentences or [], file, reading):
        if not noted and (unknown := model.parts.source.unknown([text[:1000].strip() for text in batch.texts])):
            note_unknown(list(dict.fromkeys(unknown))[:5], "It translates what is around such text.")
            noted = True
        rows = iter(batch.rows)
        for results in model.translated(batch.texts, options, done + 1):
            done, cut = done + len(results), cut + sum(result.finish == "length" for result in results)
            if as_json:
                own_rows = batch._replace(rows=list(islice(rows, len(results))))
                console.write_json(with_records((result.as_json() for result in results), own_rows))
            elif console.on_terminal():
                _show(results)
            else:
                lines = ("\t".join(one_line(each.text) for each in result.hyps) for result in results)
                console.write("".join(line + "\n" for line in lines))
    if cut:
        console.note(f"Outputs that were cut short: {cut:,}. --max-length gives more room.")


def _show(results: list[Translation]) -> None:
    from rich.text import Text

    screen = console.rich_console()
    for result in results:
        source = Text(console.visible(one_line(result.source)) + "  →  ", "dim")
        for rank, (text, score) in enumerate(result.hyps):
            lead = " " * min(source.cell_len, 30) if rank else source
            text = console.visible(one_line(text)) + "…" * (result.finish == "length" and not rank)
            line = Text.assemble(lead, (text, "" if rank else "bold"), (f"  {math.exp(score):.1%}", "cyan"))
            screen.print(line if result.source else "", soft_wrap=True)
