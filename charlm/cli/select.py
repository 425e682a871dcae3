"""`charlm filter` and `charlm rerank`, which choose among texts by their scores."""

from pathlib import Path
from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, with_flags
from charlm.cli.inputs import note_if_waiting, note_unknown, one_line, open_model
from charlm.errors import OptionError
from charlm.jobs.filtering import FilterOptions, LineFilter
from charlm.jobs.reranking import Reranker, RerankOptions, Tally
from charlm.text import files

_UNKNOWN_SHARE = 0.2  # a recogniser's mistakes always bring some


@with_flags
def filter_command(
    *,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A file, a folder, or - for stdin.")] = files.STDIN,
    model: ModelPath = None,
    against: Annotated[
        Path | None,
        typer.Option("--against", metavar="MODEL", help="Rank by how much likelier a line is than under this model."),
    ] = None,
    options: FilterOptions,
) -> None:
    """Print the lines that the model finds likeliest, unchanged and in their order.

    Example: charlm filter crawl.txt -m wanted.safetensors --against general.safetensors --keep 10%
    """
    line_filter = LineFilter(open_model(model), None if against is None else open_model(against), options)
    note_if_waiting(file)
    for lines in line_filter.select(file):
        if console.on_terminal():
            lines = [line.replace("\r\n", "\n").replace("\r", "\n") for line in lines]
        console.write("".join(_ended(line, line_filter.unit) for line in lines))
    console.note(f"Printed {line_filter.passed:,} of {line_filter.read:,} {line_filter.unit}s.")


def _ended(text: str, unit: str) -> str:
    """With its own line end, if it had one. An empty line follows a paragraph."""
    body = text.rstrip("\r\n")
    return body + (text[len(body) :] or "\n") * (2 if unit == "paragraph" else 1)


@with_flags
def rerank_command(
    *,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="JSON lines of id, hyps (text, score) and perhaps ref; - for stdin.")
    ],
    model: ModelPath = None,
    tune: Annotated[
        str | None, typer.Option("--tune", metavar="DEV", help="Fit both weights on these lists, which have a ref.")
    ] = None,
    options: RerankOptions,
    as_json: AsJson = False,
) -> None:
    """Rescore n-best lists, and pick the best hypothesis of each.

    The choice weighs the recogniser's score, the model's log probability and the number of words.

    Example: charlm rerank test.jsonl --tune dev.jsonl
    """
    if file == tune == files.STDIN:
        raise OptionError("Only one of FILE and --tune can be stdin.")
    reranker = Reranker(open_model(model), options)
    note_if_waiting(file)
    batches = reranker.open(file)
    if tune is not None:
        note_if_waiting(tune)
        tuned = reranker.tune(tune)
        console.note(f"Tuned: --weight {reranker.weight:g} --length-bonus {reranker.length_bonus:g}")
        _note_errors(tuned, tune)
    tally = Tally()
    for lists in batches:
        choices = reranker.choose(lists, tally)
        if as_json:
            console.write_json(choice.as_json() for choice in choices)
        else:
            console.write("".join(one_line(f"{choice.id}\t{choice.text}") + "\n" for choice in choices))
    scored = reranker.scored
    if scored.unknown_texts and (share := scored.unknown / scored.tokens) > _UNKNOWN_SHARE:
        note_unknown(scored.unknown_texts, f"{share:.0%} of the tokens are unknown, so it ranks these lists poorly.")
    _note_errors(tally, file)


def _note_errors(tally: Tally, file: str) -> None:
    before, after = tally.rates()
    if before is not None:
        part = f" ({tally.referenced:,} of {tally.lists:,} lists have a ref)" if tally.referenced < tally.lists else ""
        console.note(f"Word error rate on {files.name_of(file)}: {before:.2f}% before, {after:.2f}% after{part}")


def outliers_command() -> None:
    """Not built yet."""
    raise NotImplementedError
