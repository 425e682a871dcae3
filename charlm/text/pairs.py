"""Pairs of a source and a target, from lines with a tab or from two columns of a table."""

from dataclasses import dataclass

from charlm.options import option
from charlm.text.files import Reading


@dataclass(frozen=True, kw_only=True)
class PairReading(Reading):
    target_column: str | None = option(
        None, "For a translator: the field that holds the target. --column holds the source.", metavar="NAME"
    )
