"""Loads the compiled kernels, if they were built, and picks the path for this CPU."""

import os
import warnings
from contextlib import suppress
from functools import cache

__all__ = ["PATHS", "extension", "scan_path"]

# The paths that can run here, the fastest first. `extension` exists unless "numpy" is the only one.
PATHS = ["numpy"]
with suppress(ImportError):
    import charlm.layers._kernels as extension

    PATHS = [*extension.paths(), "numpy"]


@cache
def scan_path() -> str:
    """The kernels in use: "avx512", "avx2", "portable", or "numpy" without the extension.

    The environment variable CHARLM_SCAN picks one. It is read once.
    """
    path = os.environ.get("CHARLM_SCAN") or PATHS[0]
    if path not in PATHS:
        warnings.warn(f"CHARLM_SCAN={path} is ignored: the choices here are {', '.join(PATHS)}", stacklevel=2)
        return PATHS[0]
    return path
