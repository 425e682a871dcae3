"""`charlm info` and `charlm export`, which give a model file in another form."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, with_flags
from charlm.cli.inputs import find_model, load_with_note
from charlm.jobs.exporting import SCRIPT_SUFFIXES, ExportOptions, export, types_path
from charlm.kinds import KINDS

_CHART_WIDTH, _CHART_HEIGHT = 56, 10
_MARKS = {"train_loss": "·", "valid_loss": "●"}
_LISTED_LABELS = 20
# The fields of the plain summary. --json gives every field.
_SIZES = (
    *("cell", "layers", "hidden", "embedding", "bidirectional", "attention"),
    *("counted_tokens", "recent", "ngram_orders", "recall_orders"),
)
_TRAINING = (
    *("steps", "best_step", "seconds", "tokens_per_second", "batch_size", "bptt", "lr", "dropout", "weight_decay"),
    *("seed", "fine_tuned", "device", "release"),
)


@with_flags
def info_command(*, model: ModelPath = None, as_json: AsJson = False) -> None:
    """Show a model's architecture, settings and learning curve.

    Example: charlm info -m checkpoints/names.safetensors
    """
    path = find_model(model)
    info: dict[str, Any] = {"model": str(path), **load_with_note(path).info()}
    if as_json:
        console.write_json([info])
        return
    curve = info.pop("curve")
    info["valid"] = info["training"].pop("valid", None)
    info["training"] = {name: value for name, value in info["training"].items() if name in _TRAINING}
    info["architecture"] = {name: value for name, value in info["architecture"].items() if name in _SIZES and value}
    if "labels" in info:
        labels = list(info.pop("labels"))
        more = f" and {len(labels) - _LISTED_LABELS:,} more" * (len(labels) > _LISTED_LABELS)
        info |= {"labels": ", ".join(labels[:_LISTED_LABELS]) + more} if labels else {}
    rows = [(name.replace("_", " "), _described(value)) for name, value in info.items()]
    if console.on_terminal():
        table = console.table("name", "value", text_columns=["name", "value"])
        table.show_header, table.columns[0].style, table.columns[0].no_wrap = False, "bold", True
        for name, value in rows:
            table.add_row(name, console.visible(value))
        console.rich_console().print(table)
    else:
        console.write("".join(f"{name}: {value}\n" for name, value in rows))
    console.write(_chart(curve))


def _described(value: Any) -> str:
    if isinstance(value, dict):
        parts = {name: f"({_described(v)})" if isinstance(v, dict) else _described(v) for name, v in value.items()}
        return ", ".join(f"{name}={part}" for name, part in parts.items())
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    if isinstance(value, list):
        return "/".join(map(_described, value)) or "none"
    return "none" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _chart(curve: Sequence[dict[str, Any]]) -> str:
    series = {key: [(p["step"], p[key]) for p in curve if None not in (p["step"], p[key])] for key in _MARKS}
    points = [point for each in series.values() for point in each]
    if not points:
        return ""
    steps, losses = zip(*points, strict=True)
    low, high = min(losses), max(max(losses), min(losses) + 1e-3)
    columns = np.linspace(min(steps), max(steps), _CHART_WIDTH)
    grid = [[" "] * _CHART_WIDTH for _ in range(_CHART_HEIGHT)]
    for key, mark in _MARKS.items():
        if series[key]:
            known = np.array(series[key])
            for column, loss in enumerate(np.interp(columns, known[:, 0], known[:, 1])):
                grid[round((high - loss) / (high - low) * (_CHART_HEIGHT - 1))][column] = mark
    lines = [
        f"{loss:8.3f} ┤{''.join(row).rstrip()}"
        for loss, row in zip(np.linspace(high, low, _CHART_HEIGHT), grid, strict=True)
    ]
    first = f"step {min(steps):,}"
    axis = [f"{'└':>10}{'─' * _CHART_WIDTH}", f"{'':10}{first}{max(steps):>{_CHART_WIDTH - len(first)},}"]
    return "\n".join(["", "Learning curve, in nats per token (· training, ● validation)", *lines, *axis, ""])


@with_flags
def export_command(
    *,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="A .js, .mjs, .html or .onnx file.")],
    model: ModelPath = None,
    options: ExportOptions,
) -> None:
    """Write a model as a JavaScript module or a web page, or a language model as an ONNX file.

    Example: charlm export -o names.js
    """
    path = find_model(model, list(KINDS) if output.suffix.lower() in SCRIPT_SUFFIXES else ())
    with warnings.catch_warnings(record=True) as cautions:
        export(path, output, overwrite=options.overwrite, with_corpus=options.with_corpus)
    for caution in cautions:
        console.note(str(caution.message))
    if options.with_corpus:
        console.note(
            f"{output} holds the corpus, so only you may read it. Leave out --with-corpus for a file to share."
        )
    if types := types_path(output):
        console.note(f"Its types are in {types}.")
    if output.suffix.lower() not in (".onnx", *SCRIPT_SUFFIXES):
        console.note(f"{output} is an ONNX file. For JavaScript or a web page, end the name in .js or .html.")
    console.write(f"{output}\n")
