"""What the machine can do: its speed, for planning, and its memory, for refusing in time."""

import ctypes
import math
import os
import sys
import time

import torch

from charlm import limits
from charlm.errors import OptionError
from charlm.layers import CELLS
from charlm.training.nn.recurrent import RecurrentStack
from charlm.training.plan import Plan
from charlm.training.processes import Ranks


def local_processes() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def weights_per_second(device: torch.device) -> float:
    """Recurrent weights times tokens that one process trains in a second, measured on a few small steps."""
    hidden, rows = (1024, 128) if device.type == "cuda" else (256, 32)
    with torch.random.fork_rng(devices=[]):
        stack = RecurrentStack("lstm", hidden // 4, hidden, 1).to(device)
    inputs = torch.ones(32, rows, hidden // 4, device=device, requires_grad=True)
    quickest = math.inf
    for _ in range(5):
        began = time.perf_counter()
        stack(inputs, stack.start(rows))[0].sum().backward()
        assert inputs.grad is not None
        inputs.grad[0, 0, 0].item()  # waits for a GPU
        quickest = min(quickest, time.perf_counter() - began)
    return sum(weight.numel() for weight in stack.parameters()) * 32 * rows / quickest


def check_memory(plan: Plan, ranks: Ranks) -> None:
    architecture = plan.architecture
    if architecture.parameters > limits.PARAMETERS:
        raise OptionError(
            f"This model would have {architecture.parameters:,} parameters, over the limit of {limits.PARAMETERS:,}. "
            "Use a smaller --hidden, --layers, --embedding or --vocab-size."
        )
    gates = len(CELLS[architecture.cell].gates)
    floats_per_token = (
        architecture.layers * architecture.hidden * (2 * gates + 6)
        + 8 * architecture.embedding
        + 4 * (plan.candidates or architecture.vocabulary)
    )
    # Weights, gradients, two moments, the last good and the best weights, and a checkpoint being written.
    needed = 4 * (14 * architecture.parameters + floats_per_token * plan.bptt * plan.batch_size // ranks.size)
    if needed > (memory := _memory_bytes(ranks.device)):
        raise OptionError(
            f"Training would take about {needed / 2**30:,.0f} GiB, and there is {memory / 2**30:,.0f} GiB of memory. "
            "Use a smaller --hidden, --layers, --batch-size or --bptt."
        )


def keep_freed_memory() -> None:
    """Tell glibc not to hand each step's buffers back to the system, which makes the next step fault them in."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_threshold = -1, -3
        mallopt(trim_threshold, 2**28)
        mallopt(mmap_threshold, 2**25)


def _memory_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        return float(torch.cuda.get_device_properties(device).total_memory)
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf
