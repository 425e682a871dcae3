"""`charlm rerank`."""

from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, with_flags
from charlm.cli.inputs import note_if_waiting, one_line
from charlm.cli.models import note_unknown, open_model
from charlm.errors import OptionError
from charlm.jobs.reranking import Reranker, RerankOptions, Tally
from charlm.text import files

_UNKNOWN_SHARE = 0.2  # a recogniser's mistakes always bring some


@with_flags
def command(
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
    """Pick from each n-best list by the recogniser's score, the model's log probability and the length.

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
