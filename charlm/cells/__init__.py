"""Recurrent cells and the kernels that inference needs. Nothing here imports torch.

Arrays are float32 and time-major. Every kernel is compiled, and has a NumPy twin for installs with no compiler.
"""

from charlm.cells.compiled import scan_path
from charlm.cells.equations import CELLS, Cell
from charlm.cells.linear import Linear
from charlm.cells.softmax import draw, log_softmax
from charlm.cells.stack import Stack
from charlm.cells.stepper import Stepper

__all__ = ["CELLS", "Cell", "Linear", "Stack", "Stepper", "draw", "log_softmax", "scan_path"]
