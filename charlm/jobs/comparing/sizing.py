"""Giving different cells the same number of recurrent parameters."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from charlm import limits
from charlm.errors import OptionError
from charlm.kinds.language.architecture import Architecture

_TOLERANCE = 1.05
_NARROWEST_EMBEDDING = 4


def nearest(base: Architecture, cell: str, parameters: int) -> Architecture:
    """`base` with this cell, at the width that comes nearest to that many recurrent parameters."""

    def excess(hidden: int) -> int:
        return replace(base, cell=cell, hidden=hidden).recurrent_parameters - parameters

    above = 1 + bisect_left(range(1, limits.HIDDEN), 0, key=excess)
    return replace(base, cell=cell, hidden=min(above, max(above - 1, 1), key=lambda hidden: abs(excess(hidden))))


def matched(base: Architecture, cells: Sequence[str], parameters: int, fixed_embedding: bool) -> list[Architecture]:
    """One for each cell, within 5% of `parameters` and of one another.

    In a small model one more unit is a large step, so the embedding that all share narrows until the sizes meet.
    """
    narrower = () if fixed_embedding else range(base.embedding - 1, _NARROWEST_EMBEDDING - 1, -1)
    for embedding in (base.embedding, *narrower):
        sized = [nearest(replace(base, embedding=embedding), cell, parameters) for cell in cells]
        counts = [parameters, *(each.recurrent_parameters for each in sized)]
        if max(counts) <= _TOLERANCE * min(counts):
            return sized
    fix = "a smaller --params" if any(each.hidden == limits.HIDDEN for each in sized) else "a larger --params"
    raise OptionError(
        f"These cells cannot all be sized within 5% of {parameters:,} recurrent parameters. "
        f"Give {fix}{', or leave out --embedding' * fixed_embedding}."
    )
