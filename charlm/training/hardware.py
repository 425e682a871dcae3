"""The training machine: its threads, its speed for the planner, and its memory, to refuse too large a model early."""

import ctypes
import math
import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from charlm import limits
from charlm.cores import available_cores, memory_limit
from charlm.errors import CharlmError, OptionError
from charlm.layers import compiled, scan_path
from charlm.options import ThreadOptions
from charlm.training.distributed import Ranks
from charlm.training.nn.compiled_scan import KERNEL_THREADS
from charlm.training.nn.recurrent import RecurrentStack

_SMALLER = "Use a smaller --hidden, --layers, --batch-size or --bptt."
_TIMED_SECONDS = 0.12
_AMX_GAIN = 2.5  # measured on layers of 128 to 416 units
# Torch is loaded by now, and its OpenMP threads do not survive a fork: a child would wait for them for ever.
_FIRST_PROCESS = os.getpid()


@contextmanager
def computing(options: ThreadOptions) -> Iterator[int]:
    """Set the process up for training, and give the number of threads. A caller gets its own settings back."""
    # OMP_NUM_THREADS, which torchrun sets, is already one process's share of the cores.
    sharers = 1 if "OMP_NUM_THREADS" in os.environ else int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    threads = options.threads or max(1, min(options.thread_count, available_cores() // sharers))
    _keep_freed_memory()
    try:
        with using_threads(threads), torch.random.fork_rng(devices=[]):
            yield threads
    except torch.OutOfMemoryError:
        raise CharlmError(f"The GPU ran out of memory. {_SMALLER}") from None
    except (MemoryError, RuntimeError) as error:
        # On a CPU, torch has no class for this error.
        if isinstance(error, RuntimeError) and not any(sign in str(error) for sign in ("CPUAllocator", "bad_alloc")):
            raise
        raise CharlmError(f"Training ran out of memory. {_SMALLER}") from None


@contextmanager
def using_threads(threads: int) -> Iterator[None]:
    """Train on up to `threads` threads, with gradients on and denormals flushed. The settings are then restored.

    Torch's threads wait for each other at every operation, so one busy core stalls them all, and their number changes
    their sums. The compiled kernels have neither fault. So where those run, torch keeps to the calling thread.
    """
    torch_threads, flushed = torch.get_num_threads(), _flushes_denormals()
    torch_works_alone = scan_path() == "numpy" and os.getpid() == _FIRST_PROCESS
    torch.set_num_threads(threads if torch_works_alone else 1)
    torch.set_flush_denormal(True)
    token = KERNEL_THREADS.set(threads)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        KERNEL_THREADS.reset(token)
        torch.set_flush_denormal(flushed)
        torch.set_num_threads(torch_threads)


def _flushes_denormals() -> bool:
    """Torch has a setter for this, but no getter."""
    smallest_normal = torch.tensor(torch.finfo(torch.float32).tiny, dtype=torch.float32, device="cpu")
    return (smallest_normal / 2).item() == 0


class Speeds(NamedTuple):
    """The `weights_per_second` of one process. Without a GPU the two are equal.

    Divide the network's work by `device`. Divide index lookups, sorting and Python's cost per step by `cpu`.
    """

    device: float
    cpu: float


def speeds(device: torch.device, resets_per_token: float = 0.0) -> Speeds:
    on_device = weights_per_second(device, resets_per_token)
    on_cpu = on_device if device.type == "cpu" else weights_per_second(torch.device("cpu"), resets_per_token)
    return Speeds(on_device, on_cpu)


def recurrent_gain(device: torch.device) -> float:
    """How many times faster a wide recurrent layer trains than `weights_per_second` says."""
    has_amx = device.type == "cpu" and scan_path() != "numpy" and compiled.extension.has_amx(scan_path())
    return _AMX_GAIN if has_amx else 1


def weights_per_second(device: torch.device, resets_per_token: float = 0.0) -> float:
    """Recurrent weights times tokens that one process trains in a second in float32, from a few small steps.

    Resets cost the compiled scan nothing, but torch's own kernels must be cut at each.
    """
    hidden, rows, steps = (1024, 128, 32) if device.type == "cuda" else (256, 32, 32)
    stack = RecurrentStack("lstm", hidden // 4, hidden, 1).to(device)
    inputs = torch.ones(steps, rows, hidden // 4, device=device, requires_grad=True)
    resets = (torch.rand(steps, rows) < resets_per_token).to(device)
    durations: list[float] = []
    while len(durations) < 4 or (sum(durations[2:]) < _TIMED_SECONDS and len(durations) < 50):
        began = time.perf_counter()
        stack(inputs, stack.start(rows), resets)[0].sum().backward()
        assert inputs.grad is not None
        inputs.grad[0, 0, 0].item()  # waits for a GPU
        durations.append(time.perf_counter() - began)
    # The first steps warm up. The fastest of the rest would overestimate a long run's speed.
    seconds = statistics.median(durations[2:]) * recurrent_gain(device)
    return sum(weight.numel() for weight in stack.parameters()) * steps * rows / seconds


def check_memory(parameters: int, activations: int, ranks: Ranks) -> None:
    """Refuse a model that cannot fit. `activations` counts the floats that one step keeps, over all processes."""
    if parameters > limits.PARAMETERS:
        raise OptionError(
            f"This model would have {parameters:,} parameters, over the limit of {limits.PARAMETERS:,}. "
            "Use a smaller --hidden, --layers, --embedding or --vocab-size."
        )
    # Weights, gradients, two moments, the last good, the best and the average weights, and a checkpoint being written.
    needed = 4 * (15 * parameters + activations // ranks.size)
    if needed > (memory := memory_bytes(ranks.device)):
        raise OptionError(
            f"Training would take about {needed / 2**30:,.0f} GiB, and there is {memory / 2**30:,.0f} GiB of memory. "
            + _SMALLER
        )


def memory_bytes(device: torch.device) -> float:
    """The device's memory, or a container's share of it."""
    if device.type == "cuda":
        return float(torch.cuda.get_device_properties(device).total_memory)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf
    return min(memory, memory_limit())


def _keep_freed_memory() -> None:
    """Tell glibc not to hand each step's buffers back to the system, which makes the next step fault them in."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_threshold = -1, -3
        mallopt(trim_threshold, 2**28)
        mallopt(mmap_threshold, 2**25)
