"""`charlm filter`, `charlm outliers` and `charlm rerank`, which choose among texts by their scores."""

from pathlib import Path
from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, with_flags
from charlm.cli.inputs import note_if_waiting, note_unknown, one_line, open_model
from charlm.errors import OptionError
from charlm.jobs.filtering import FilterOptions, LineFilter
from charlm.jobs.outliers import Outlier, OutlierFinder, OutlierOptions
from charlm.jobs.reranking import Reranker, RerankOptions, Tally
from charlm.text import files

_Source = Annotated[str, typer.Argument(metavar="FILE", help="A file, a folder, or - for stdin.")]
_UNKNOWN_SHARE = 0.2  # a recogniser's mistakes always bring some


@with_flags
def filter_command(
    *,
    file: _Source = files.STDIN,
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
        _write_lines(lines, line_filter.unit)
    console.note(f"Printed {line_filter.passed:,} of {line_filter.read:,} {line_filter.unit}s.")


@with_flags
def outliers_command(
    *, file: _Source = files.STDIN, model: ModelPath = None, options: OutlierOptions, as_json: AsJson = False
) -> None:
    """List the lines that are least like the model's corpus: a log's anomalies, or the junk in a corpus.

    Each gets a p-value, the share of ordinary lines that are at least as odd. A terminal highlights the oddest part.

    Example: tail -f app.log | charlm outliers -m normal.safetensors --rate 0.0001
    """
    finder, has_header = OutlierFinder(open_model(model), options), False
    note_if_waiting(file)
    for findings in finder.find(file):
        if as_json:
            console.write_json(each.outlier.as_json() for each in findings)
        elif console.on_terminal() and not options.drop:
            _show([each.outlier for each in findings])
        else:
            _write_lines([finder.header] if finder.header and not has_header else [], "line")
            # --drop leaves the empty lines between paragraphs where they were.
            _write_lines([each.written for each in findings], "line" if options.drop else finder.unit)
            has_header = bool(finder.header)
    console.note(f"{'Dropped' if options.drop else 'Listed'} {finder.odd:,} of {finder.read:,} {finder.unit}s.")


def _show(outliers: list[Outlier]) -> None:
    from rich.text import Text

    terminal = console.rich_console()
    for each in outliers:
        parts = each.text[: each.start], each.text[each.start : each.end], each.text[each.end :]
        before, odd, after = (console.visible(part.replace("\r\n", "\n")) for part in parts)
        place = console.visible(f"{each.file}:{each.line}") if each.file else each.line
        heading = f"{place:>6}  p={each.p:<8.2g} "
        terminal.print(Text.assemble((heading, "dim"), before, (odd, "bold reverse red"), after), soft_wrap=True)


def _write_lines(lines: list[str], unit: str) -> None:
    if console.on_terminal():
        lines = [line.replace("\r\n", "\n").replace("\r", "\n") for line in lines]
    console.write("".join(_ended(line, unit) for line in lines))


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
