"""The processes that train one model together under torchrun. One process alone is a group of one."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar, cast

import torch
from torch import Tensor, distributed

from charlm.errors import CharlmError, OptionError
from charlm.training import torchrun
from charlm.training.events import Note, Report, ignore

T = TypeVar("T")

# A dead process closes its connections at once. Only a machine that has vanished takes this long to notice.
_PATIENCE = timedelta(minutes=30)


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leader(self) -> bool:
        """Whether this process decides, reports and writes."""
        return self.rank == 0

    def own_rows(self, batch_size: int) -> slice:
        share, rest = divmod(batch_size, self.size)
        if rest:
            raise OptionError(f"--batch-size {batch_size} cannot be shared evenly by {self.size} processes.")
        return slice(self.rank * share, (self.rank + 1) * share)

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over the processes."""
        if self.size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            distributed.all_reduce(flat)
            for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(total.view_as(tensor) / self.size)

    def from_leader(self, value: T) -> T:
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values)
        return values[0]

    def made_by_leader(self, make: Callable[[], T]) -> T:
        return cast(T, self.from_leader(make() if self.leader else None))

    def summed(self, numbers: Sequence[float]) -> list[float]:
        if self.size == 1:
            return list(numbers)
        tensor = torch.tensor(numbers, dtype=torch.float64, device=self.device)
        distributed.all_reduce(tensor)
        return tensor.tolist()

    def joined(self, tensor: Tensor, dim: int) -> Tensor:
        """Every rank's tensor, concatenated in order. Their lengths may differ."""
        if self.size == 1:
            return tensor
        lengths = [
            round(each) for each in self.summed([tensor.shape[dim] * (rank == self.rank) for rank in range(self.size)])
        ]
        shape = [max(lengths) if axis == dim else size for axis, size in enumerate(tensor.shape)]
        padded, *parts = (tensor.new_zeros(shape) for _ in range(1 + self.size))
        padded.narrow(dim, 0, tensor.shape[dim]).copy_(tensor)
        distributed.all_gather(parts, padded)
        return torch.cat([part.narrow(dim, 0, length) for part, length in zip(parts, lengths, strict=True)], dim)


@contextmanager
def join(device_name: str | None, report: Report = ignore) -> Iterator[Ranks]:
    """Join the group that torchrun's environment describes, if there is one."""
    device = _device(device_name, report)
    if torchrun.processes() == 1:
        yield Ranks(device)
        return
    ranks = Ranks(device, torchrun.rank(), torchrun.processes())
    if ours := not distributed.is_initialized():
        _meet(ranks)
    try:
        yield ranks
    except RuntimeError as error:
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error).lower():
            raise
        raise CharlmError(
            "Another training process has stopped, and its own output may say why. "
            "If training had begun, --resume goes on from the last checkpoint."
        ) from error
    finally:
        if ours:
            distributed.destroy_process_group()


def _meet(ranks: Ranks) -> None:
    backend = "nccl" if ranks.device.type == "cuda" else "gloo"
    try:
        distributed.init_process_group(backend, os.environ.get("CHARLM_RENDEZVOUS"), _PATIENCE, ranks.size, ranks.rank)
    except (ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise CharlmError(
            f"Cannot meet the other training processes ({cause}). Start with torchrun, or unset WORLD_SIZE."
        ) from error


def _device(name: str | None, report: Report) -> torch.device:
    if name == "cpu" or (name is None and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(os.environ.get("LOCAL_RANK", 0))
    if index >= torch.cuda.device_count():
        raise CharlmError("There is no CUDA GPU that torch can use for this process. Use --device cpu.")
    try:
        torch.cuda.set_device(index)
        # A GPU that is too old or too new for this build of torch is found, and fails only at its first kernel.
        torch.ones(1, device="cuda").add_(1).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        if name or torchrun.processes() > 1:
            raise CharlmError(f"torch cannot compute on this GPU ({cause}). Use --device cpu.") from None
        report(Note(f"torch cannot compute on this GPU ({cause}), so training runs on the CPU."))
        return torch.device("cpu")
    return torch.device("cuda", index)
