"""The yardstick: a small character model as most people would write it in PyTorch."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

VOCABULARY, EMBEDDING, HIDDEN, ROWS, BPTT = 65, 64, 256, 32, 64


class PlainModel(nn.Module):
    def __init__(self, cell: str) -> None:
        super().__init__()
        torch.set_flush_denormal(True)
        self.embedding = nn.Embedding(VOCABULARY, EMBEDDING)
        self.recurrence = {"gru": nn.GRU, "lstm": nn.LSTM}[cell](EMBEDDING, HIDDEN)
        self.output = nn.Linear(HIDDEN, VOCABULARY)

    def loss(self, ids: Tensor) -> Tensor:
        outputs, _ = self.recurrence(self.embedding(ids[:-1]))
        return nn.functional.cross_entropy(self.output(outputs).view(-1, VOCABULARY), ids[1:].ravel())

    def training_rate(self) -> float:
        ids, optimizer = _random_ids(ROWS), torch.optim.AdamW(self.parameters())

        def step() -> None:
            self.zero_grad()
            self.loss(ids).backward()
            nn.utils.clip_grad_norm_(self.parameters(), 1)
            optimizer.step()

        return ROWS * BPTT / _median_seconds(step, 3)

    @torch.inference_mode()
    def scoring_rate(self) -> float:
        ids = _random_ids(2 * ROWS)
        return 2 * ROWS * BPTT / _median_seconds(lambda: self.loss(ids), 1.5)

    @torch.inference_mode()
    def sampling_rate(self) -> float:
        def write() -> None:
            last, state = torch.zeros(1, 1, dtype=torch.long), None
            for _ in range(BPTT):
                outputs, state = self.recurrence(self.embedding(last), state)
                last = self.output(outputs[0]).softmax(1).multinomial(1)

        return BPTT / _median_seconds(write, 1.5)


def _random_ids(rows: int) -> Tensor:
    return torch.randint(VOCABULARY, (BPTT + 1, rows))


def _median_seconds(work: Callable[[], object], seconds: float) -> float:
    """The first call warms up, and does not count."""
    marks = [time.perf_counter()]
    while len(marks) < 4 or marks[-1] - marks[1] < seconds:
        work()
        marks.append(time.perf_counter())
    return statistics.median(marks[index + 1] - marks[index] for index in range(1, len(marks) - 1))
