"""Sums of a few rows each of a large table."""

import numpy as np

from charlm.arrays import Floats, Ids
from charlm.layers import compiled, reference


def sum_bags(table: Floats, rows: Ids, sizes: Ids, weights: Floats | None = None, threads: int = 1) -> Floats:
    """Sums [N, width] of the table's `rows` [M], in runs of these `sizes` [N]. `weights` [M] multiply the rows."""
    if (path := compiled.scan_path()) == "numpy":
        return reference.sum_bags(table, rows, sizes, weights)
    sums = np.empty((len(sizes), table.shape[1]), np.float32)
    compiled.extension.sum_bags(path, (table, rows, sizes, weights), sums, threads)
    return sums
