"""Figures of lines, drawn with matplotlib, which is optional."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from charlm.errors import OptionError
from charlm.jobs.outputs import check_output, require
from charlm.storage import container

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
