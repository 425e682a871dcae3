"""`charlm classify`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, with_flags
from charlm.cli.inputs import Sentences, find_model, load_with_note, one_line, record_batches, with_records
from charlm.errors import OptionError
from charlm.jobs.classifying import as_labelling
from charlm.jobs.formats import CsvTable
from charlm.kinds.supervised.labelling import ClassificationMixin, Classified, ClassifyOptions
from charlm.kinds.supervised.model import is_unknown
from charlm.options import UNITS, option
from charlm.text.files import Reading
from charlm.text.labels import JOINT

_WIDEST_LABEL = 30


@dataclass(frozen=True, kw_only=True)
class _Options(ClassifyOptions):
    unit: str = option("line", "Label each line, or each block between empty lines.", choices=UNITS)
    format: str | None = option(None, "Print the input table, with label and prob columns added.", choices=("csv",))


@with_flags
def classify_command(
    *,
    sentences: Sentences = None,
    models: Annotated[
        list[Path] | None,
        typer.Option(
            "-m",
            "--model",
            metavar="MODEL",
            help="A classifier or a labelled language model. Or a language model for each label, which is the file's "
            "stem. Default: $CHARLM_MODEL, else the last one trained here.",
        ),
    ] = None,
    file: Annotated[str | None, typer.Option("-f", "--file", metavar="FILE", help="Label this file's lines.")] = None,
    reading: Reading,
    options: _Options,
    as_json: AsJson = False,
) -> None:
    """Classify text: give each sentence its likeliest label, or with a multi-label model all that apply.

    Example: charlm classify -m checkpoints/reviews.safetensors -f new.txt --min-prob 0.8
    """
    if options.format and as_json:
        raise OptionError("Give only one of --format and --json.")
    model = as_labelling(models or [find_model(None)], load_with_note)
    joint, table = (model.label_separator or JOINT).replace(JOINT, ","), CsvTable(["label", "prob"])
    for batch in record_batches(sentences or [], file, reading, options.unit, model.example_unit == "paragraph"):
        rows = iter(batch.rows)
        for results in model.classified(batch.texts, options):
            own = batch._replace(rows=list(islice(rows, len(results))))
            if as_json:
                console.write_json(with_records((result.as_json() for result in results), own))
            elif options.format:
                added = (_cells(result, joint, model) for result in results)
                console.write(table.text(own.rows or (result.text for result in results), added))
            elif console.on_terminal():
                _show(results, model.labels)
            else:
                console.write("".join(f"{_field(result, joint)}\t{one_line(result.text)}\n" for result in results))


def _cells(result: Classified, joint: str, model: ClassificationMixin) -> tuple[str, str]:
    """A text that is only too unsure for a label keeps its probability."""
    if result.labels is not None:
        return joint.join(result.labels), joint.join(f"{result.probs[label]:.6f}" for label in result.labels)
    is_known = result.label or not is_unknown(result.text, model.known_characters(set(result.text)))
    return result.label or "", f"{max(result.probs.values()):.6f}" if is_known else ""


def _field(result: Classified, joint: str) -> str:
    label = result.label if result.labels is None else joint.join(result.labels)
    return one_line(label or "").replace("\t", "\\t")


def _show(results: Sequence[Classified], labels: Sequence[str]) -> None:
    from rich.cells import cell_len

    width = min(max(map(cell_len, labels)), _WIDEST_LABEL)
    for result in results:
        if result.labels is not None:
            console.write(f"{one_line(result.text)}  →  {result.described()}\n")
            continue
        label = _field(result, "") or "?"
        padding = " " * (width - cell_len(label))
        console.write(f"{label}{padding}  {max(result.probs.values()):>4.0%}  {one_line(result.text)}\n")
