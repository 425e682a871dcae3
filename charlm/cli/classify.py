"""`charlm classify`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, with_flags
from charlm.cli.inputs import one_line, sentence_batches
from charlm.jobs.classifying import Classified, Classifier
from charlm.options import Computing
from charlm.text.files import Reading


@with_flags
def command(
    *,
    sentences: Annotated[list[str] | None, typer.Argument(metavar="SENTENCE", help="Default: stdin's lines.")] = None,
    models: Annotated[
        list[Path] | None,
        typer.Option("-m", "--model", metavar="MODEL", help="One for each label, which is the file's stem."),
    ] = None,
    file: Annotated[str | None, typer.Option("-f", "--file", metavar="FILE", help="Label this file's lines.")] = None,
    reading: Reading,
    options: Computing,
    as_json: AsJson = False,
) -> None:
    """Label each sentence with the model that finds it likeliest.

    Example: charlm classify -m positive.safetensors -m negative.safetensors -f reviews.txt
    """
    classifier = Classifier(models or [], options)
    for texts in sentence_batches(sentences or [], file, reading):
        results = classifier.classify(texts)
        if as_json:
            console.write_json(result.as_json() for result in results)
        elif console.on_terminal():
            _show(results, max(map(len, classifier.labels)))
        else:
            console.write("".join(f"{result.label}\t{one_line(result.text)}\n" for result in results))


def _show(results: Sequence[Classified], width: int) -> None:
    for result in results:
        console.write(f"{result.label:<{width}}  {result.probs[result.label]:>4.0%}  {one_line(result.text)}\n")
