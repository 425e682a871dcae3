"""What the jobs write: files that must not replace a model, web pages and plots."""

import html
import io
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xxhash import xxh64_hexdigest

from charlm.errors import CharlmError, OptionError, require
from charlm.options import Options, option
from charlm.storage import container
from charlm.training.options import MODEL_SUFFIX
from charlm.training.output import COMPANION_SUFFIXES, stored_metadata

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_OWN_SUFFIXES = (MODEL_SUFFIX, *COMPANION_SUFFIXES)
_SUFFIXES = (".png", ".svg", ".pdf")
_STYLE = {
    "axes.grid": True,
    "grid.alpha": 0.25,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a file's name may hold dollar signs
    "svg.fonttype": "none",
}


@dataclass(frozen=True, kw_only=True)
class OutputOptions(Options):
    overwrite: bool = option(False, "Replace the output if it exists.")


def check_output(path: Path, overwrite: bool, model: Path | None = None, is_model: bool = False) -> None:
    """`model` is the job's input, and `is_model` tells that the output is itself a model.

    Missing folders are made only when the file is written, so a refusal leaves nothing behind.
    """
    try:
        if model and path.is_file() and path.samefile(model):
            raise CharlmError(f"{path} is the model itself, and stays unchanged. Choose another name.")
        if path.exists() and not path.is_file():
            raise CharlmError(f"{path} is a folder or a device. Give the name of a file.")
        if not is_model and (path.suffix.lower() in _OWN_SUFFIXES or stored_metadata(path) is not None):
            raise CharlmError(f"{path} names a model, corpus or resume file, which this is not. Choose another name.")
        if os.path.lexists(path) and not overwrite:
            raise CharlmError(f"{path} exists. Add --overwrite to replace it, or choose another name.")
        # Unlike tempfile's, this probe fails at once in a protected folder on Windows.
        folder = next(folder for folder in path.absolute().parents if folder.exists())
        probe = folder / f".charlm.{os.urandom(4).hex()}.tmp"
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        raise CharlmError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def script_value(value: Any) -> str:
    """A JavaScript expression that is safe inside <script>, whatever its strings hold."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def packaged_text(package: str, name: str) -> str:
    return resources.files(package).joinpath(name).read_text(encoding="utf-8")


def web_page(title: str, about: str, files: Sequence[str], data: dict[str, Any], tail: str = "") -> str:
    """One offline page, from the shared style and script and these HTML, CSS and JavaScript files of `charlm.jobs`.

    The scripts read `data` as DATA, and run before the browser has read `tail`.
    """

    def joined(suffix: str) -> str:
        names = ("web/common.css", "web/common.js", *files)
        return "\n".join(packaged_text(__package__, name) for name in names if name.endswith(suffix))

    title = html.escape(title).encode(errors="replace").decode()  # a file's name need not be valid Unicode
    value = script_value(data)
    # A browser keeps a page's state under this id, so another page at the same address does not inherit it.
    page_id = xxh64_hexdigest(value.encode())
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="charlm">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<link rel="icon" href="data:,">
<style>
{joined(".css")}</style>
<header><h1 dir="auto">{title}</h1><p class="faint">{html.escape(about)}</p></header>
<noscript>This page needs JavaScript.</noscript>
{joined(".html")}<script>
"use strict";
const PAGE_ID = "{page_id}";
const DATA = {value};

{joined(".js")}</script>
{tail}</html>
"""


def check_plot(path: Path | None) -> None:
    if path is None:
        return
    if path.suffix.lower() not in _SUFFIXES:
        raise OptionError(f"--plot takes a file name that ends in {', '.join(_SUFFIXES)}, not {path}.")
    require("matplotlib", "--plot")
    check_output(path, overwrite=True)


@contextmanager
def panels(path: Path, count: int) -> Iterator[list["Axes"]]:
    """Panels side by side, saved once they are drawn. They share a vertical axis, and the first counts something."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(3.5 + 3 * count, 4), layout="constrained")
        row = list(figure.subplots(1, count, sharey=True, squeeze=False)[0])
        row[0].locator_params(axis="x", integer=True)
        yield row
        figure.savefig(data := io.BytesIO(), format=path.suffix[1:].lower(), dpi=110)
    container.write_bytes(path, data.getvalue())
