"""Recurrent cells and the kernels that inference needs. Nothing here imports torch.

Arrays are float32 and time-major. Every kernel is compiled, and has a NumPy version for installs with no compiler.
"""

from charlm.layers.cells import CELLS, Cell
from charlm.layers.compiled import scan_path
from charlm.layers.ops import Linear, draw, log_softmax
from charlm.layers.stack import Stack, Stepper

__all__ = ["CELLS", "Cell", "Linear", "Stack", "Stepper", "draw", "log_softmax", "scan_path"]
