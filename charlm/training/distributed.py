"""Distributed training: the processes that train one model together under torchrun.

One process alone is a group of one. torch is imported late, so that a refused run does not wait for it.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar, cast

from charlm.errors import CharlmError, OptionError
from charlm.training.events import Note, Report, ignore

if TYPE_CHECKING:
    import torch
    from torch import Tensor

T = TypeVar("T")

# A dead process closes its connections at once. Only a machine that has vanished takes this long to notice.
_STEP_TIMEOUT = timedelta(minutes=30)
# The leader alone builds the index, validates and saves, which can take far longer than any step.
_LEADER_TIMEOUT = timedelta(days=7)


def world_size() -> int:
    return _number("WORLD_SIZE") if os.environ.get("WORLD_SIZE") else 1


def own_rank() -> int:
    return _number("RANK") if world_size() > 1 else 0


def _number(variable: str) -> int:
    if not (text := os.environ.get(variable, "")).isdecimal():
        raise CharlmError(f"WORLD_SIZE is set, but {variable} is {text!r}. Start with torchrun, or unset WORLD_SIZE.")
    return int(text)


@dataclass(frozen=True)
class Ranks:
    device: "torch.device"
    rank: int = 0
    size: int = 1
    step_group: Any = None  # torch's process group for a step's tensors, if it is not the default one
    leader_group: Any = None  # the one in which the others wait for the leader

    @property
    def leader(self) -> bool:
        """Whether this process decides, reports and writes."""
        return self.rank == 0

    def own_rows(self, batch_size: int) -> slice:
        share, rest = divmod(batch_size, self.size)
        if rest:
            raise OptionError(f"--batch-size {batch_size} cannot be shared evenly by {self.size} processes.")
        return slice(self.rank * share, (self.rank + 1) * share)

    def from_leader(self, value: T) -> T:
        import torch

        values = [value]
        if self.size > 1:
            torch.distributed.broadcast_object_list(values, group=self.leader_group)
        return values[0]

    def made_by_leader(self, make: Callable[[], T]) -> T:
        return cast(T, self.from_leader(make() if self.leader else None))

    def wait_for_leader(self) -> None:
        self.from_leader(None)

    def average(self, tensors: "Sequence[Tensor]") -> None:
        """Replace each tensor by its mean over the processes."""
        import torch

        if self.size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            torch.distributed.all_reduce(flat, group=self.step_group)
            for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(total.view_as(tensor) / self.size)

    def summed(self, numbers: Sequence[float]) -> list[float]:
        import torch

        if self.size == 1:
            return list(numbers)
        tensor = torch.tensor(numbers, dtype=torch.float64, device=self.device)
        torch.distributed.all_reduce(tensor, group=self.step_group)
        return tensor.tolist()

    def joined(self, tensor: "Tensor", dim: int) -> "Tensor":
        """Every rank's tensor, concatenated in order. Their lengths may differ."""
        import torch

        if self.size == 1:
            return tensor
        lengths = [
            round(each) for each in self.summed([tensor.shape[dim] * (rank == self.rank) for rank in range(self.size)])
        ]
        shape = [max(lengths) if axis == dim else size for axis, size in enumerate(tensor.shape)]
        padded, *parts = (tensor.new_zeros(shape) for _ in range(1 + self.size))
        padded.narrow(dim, 0, tensor.shape[dim]).copy_(tensor)
        torch.distributed.all_gather(parts, padded, group=self.step_group)
        return torch.cat([part.narrow(dim, 0, length) for part, length in zip(parts, lengths, strict=True)], dim)


@contextmanager
def join(device_name: str | None, report: Report = ignore) -> Iterator[Ranks]:
    with meet() as group:
        yield on_device(group, device_name, report)


@contextmanager
def meet() -> Iterator[Ranks | None]:
    """The group that torchrun's environment describes, if any.

    The rendezvous uses the CPU, because the device can depend on a resume file that only the leader has.
    """
    if world_size() == 1:
        yield None
        return
    rank, size = own_rank(), world_size()
    import torch
    from torch import distributed

    ours = not distributed.is_initialized()
    try:
        if ours:
            distributed.init_process_group("gloo", os.environ.get("CHARLM_RENDEZVOUS"), _STEP_TIMEOUT, size, rank)
        leader_group = distributed.new_group(timeout=_LEADER_TIMEOUT, backend="gloo")
    except (ValueError, RuntimeError) as error:
        raise CharlmError(
            f"Cannot meet the other training processes ({_cause(error)}). Start with torchrun, or unset WORLD_SIZE."
        ) from error
    try:
        yield Ranks(torch.device("cpu"), rank, size, leader_group=leader_group)
    except RuntimeError as error:
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error).lower():
            raise
        raise CharlmError(
            "Another training process has stopped, and its own output may say why. "
            "If training had begun, --resume goes on from the last checkpoint."
        ) from error
    finally:
        distributed.destroy_process_group(None if ours else leader_group)


def on_device(group: Ranks | None, name: str | None, report: Report = ignore) -> Ranks:
    """The group of `meet`, or this process alone, on the named device. The default is the leader's GPU if it works."""
    import torch

    ranks = group or Ranks(torch.device("cpu"))
    if (name or ranks.made_by_leader(lambda: _default_device(report))) == "cpu":
        return ranks
    if _gpu_index() >= torch.cuda.device_count():
        raise CharlmError("There is no CUDA GPU that torch can use for this process. Use --device cpu.")
    if fault := _gpu_fault():
        raise CharlmError(f"torch cannot compute on this GPU ({fault}). Use --device cpu.")
    if group and torch.distributed.get_backend() != "nccl":
        ranks = replace(ranks, step_group=torch.distributed.new_group(timeout=_STEP_TIMEOUT, backend="nccl"))
    return replace(ranks, device=torch.device("cuda", _gpu_index()))


def _default_device(report: Report) -> str:
    import torch

    if not torch.cuda.is_available():
        return "cpu"
    if fault := _gpu_fault():
        report(Note(f"torch cannot compute on this GPU ({fault}), so training runs on the CPU."))
    return "cpu" if fault else "cuda"


def _gpu_index() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def _gpu_fault() -> str | None:
    """A GPU that is too old or too new for this build of torch, or for its cuDNN, fails only at its first kernel."""
    import torch

    try:
        torch.cuda.set_device(_gpu_index())
        with torch.random.fork_rng(devices=[]):
            layer = torch.nn.LSTM(1, 1).cuda()
        layer(torch.ones(2, 1, 1).cuda())[0].sum().item()
    except RuntimeError as error:
        return _cause(error)
    return None


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__
