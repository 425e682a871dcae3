"""The processes that train one model together under torchrun. One process alone is a group of one."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar, cast

import torch
from torch import Tensor, distributed, nn

from charlm.errors import CharlmError
from charlm.training import torchrun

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
        share = batch_size // self.size
        return slice(self.rank * share, (self.rank + 1) * share)

    def parallel(self, network: nn.Module) -> nn.Module:
        return nn.parallel.DistributedDataParallel(network) if self.size > 1 else network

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
        """Every rank's tensor, concatenated in order."""
        if self.size == 1:
            return tensor
        parts = [torch.empty_like(tensor, memory_format=torch.contiguous_format) for _ in range(self.size)]
        distributed.all_gather(parts, tensor.contiguous())
        return torch.cat(parts, dim)


@contextmanager
def join(device_name: str | None) -> Iterator[Ranks]:
    """Join the group that torchrun's environment describes, if there is one."""
    device = _device(device_name)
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


def _device(name: str | None) -> torch.device:
    if name == "cpu" or (name is None and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(os.environ.get("LOCAL_RANK", 0))
    if index >= torch.cuda.device_count():
        raise CharlmError("There is no CUDA GPU that torch can use for this process. Use --device cpu.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)
