"""Which threads do the arithmetic of training.

Torch's threads wait for each other at every operation, so one busy core stalls them all, and their number changes
their sums. The compiled kernels have neither fault. So where those run, torch keeps to the calling thread.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from charlm.layers import scan_path

_kernel_threads: ContextVar[int | None] = ContextVar("kernel_threads", default=None)
# Torch is loaded by now, and its OpenMP threads do not survive a fork: a child would wait for them for ever.
_FIRST_PROCESS = os.getpid()


def kernel_threads() -> int:
    """The most threads that a compiled kernel may use: those of `computing`, and outside it as many as torch's."""
    return _kernel_threads.get() or torch.get_num_threads()


@contextmanager
def computing(threads: int) -> Iterator[None]:
    """Train on up to `threads` threads, with gradients on and denormals flushed. The settings are then restored."""
    torch_threads, flushed = torch.get_num_threads(), _flushes_denormals()
    torch_works_alone = scan_path() == "numpy" and os.getpid() == _FIRST_PROCESS
    torch.set_num_threads(threads if torch_works_alone else 1)
    torch.set_flush_denormal(True)
    token = _kernel_threads.set(threads)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        _kernel_threads.reset(token)
        torch.set_flush_denormal(flushed)
        torch.set_num_threads(torch_threads)


def _flushes_denormals() -> bool:
    """Torch can set this, but not tell it."""
    smallest_normal = torch.tensor(torch.finfo(torch.float32).tiny, dtype=torch.float32, device="cpu")
    return (smallest_normal / 2).item() == 0
