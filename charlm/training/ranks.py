"""The processes that train one model together under torchrun. One process alone is a group of one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from torch import Tensor, distributed, nn

from charlm.errors import CharlmError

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
    """Join the group that torchrun's environment describes, or one that the caller has set up, if there is any."""
    device = _device(device_name)
    ours = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized()
    if not ours and not (distributed.is_available() and distributed.is_initialized()):
        yield Ranks(device)
        return
    try:
        if ours:
            backend = "nccl" if device.type == "cuda" else "gloo"
            size, rank = int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"])
            distributed.init_process_group(backend, os.environ.get("CHARLM_RENDEZVOUS"), _PATIENCE, size, rank)
        yield Ranks(device, distributed.get_rank(), distributed.get_world_size())
    except RuntimeError as error:
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error).lower():
            raise
        raise CharlmError(
            "Lost contact with another training process. --resume goes on from the last checkpoint."
        ) from error
    finally:
        if ours and distributed.is_initialized():
            distributed.destroy_process_group()


def _device(name: str | None) -> torch.device:
    if name == "cpu" or (name is None and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(os.environ.get("LOCAL_RANK", 0))
    if index >= torch.cuda.device_count():
        raise CharlmError("There is no CUDA GPU that torch can use for this process. Use --device cpu.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)
