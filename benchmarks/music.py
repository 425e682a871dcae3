"""Table 2 of Chung et al. 2014, as a task of charlm's training loop. docs/music.md gives the method and the results.

python -m benchmarks.music DATA [--sets jsb pianomidi] [--cells rnn] [--seed 1]
"""

import argparse
import itertools
import json
import math
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from benchmarks.harness import print_table
from charlm.storage.stored_model import StoredModel
from charlm.training.checkpoints import Checkpoint
from charlm.training.distributed import Ranks
from charlm.training.hardware import using_threads
from charlm.training.loop import Loop
from charlm.training.nn.compiled_scan import linear
from charlm.training.nn.recurrent import RecurrentStack
from charlm.training.task import Loss, Plan, RandomStream, Task, Validation
from charlm.training.weights import copy_into

LOWEST_PITCH, KEYS = 21, 88
UNITS = {"rnn": 100, "gru-original": 46, "lstm-peephole": 36}
# Test nats for each time step, in the order of UNITS.
PAPER = {
    "nottingham": (3.13, 3.23, 3.20),
    "jsb": (9.10, 8.54, 8.67),
    "musedata": (6.23, 5.99, 6.23),
    "pianomidi": (9.03, 8.82, 9.03),
}
ROWS, BPTT, VALIDATIONS = 16, 32, 10


@dataclass(frozen=True)
class Settings:
    steps: int
    lr: float
    weight_decay: float
    weight_noise: float = 0.0


# Chosen on the validation sets. The three cells share a set's settings.
SETTINGS = {
    "nottingham": Settings(steps=12000, lr=0.01, weight_decay=0.02),
    "jsb": Settings(steps=3000, lr=0.004, weight_decay=0.15, weight_noise=0.075),
    "musedata": Settings(steps=8000, lr=0.015, weight_decay=0.02),
    "pianomidi": Settings(steps=3000, lr=0.01, weight_decay=0.03, weight_noise=0.075),
}


def read_rolls(path: Path) -> list[Tensor]:
    """Each piece of a JSON-lines file as booleans, [time steps, KEYS]."""
    rolls = []
    for line in path.read_text(encoding="utf-8").splitlines():
        piece = json.loads(line)
        keys = np.fromiter(itertools.chain.from_iterable(piece), np.int64) - LOWEST_PITCH
        if ((keys < 0) | (keys >= KEYS)).any():
            raise ValueError(f"{path} has a pitch that is not on a piano")
        roll = np.zeros((len(piece), KEYS), bool)
        roll[np.repeat(np.arange(len(piece)), [len(chord) for chord in piece]), keys] = True
        rolls.append(torch.from_numpy(roll))
    return rolls


class PitchPredictor(nn.Module):
    """One recurrent layer, and one independent sigmoid for each key."""

    def __init__(self, cell: str, hidden: int, key_shares: Tensor) -> None:
        super().__init__()
        self.stack = RecurrentStack(cell, KEYS, hidden, 1)
        self.output = nn.Linear(hidden, KEYS)
        with torch.no_grad():
            self.output.bias.copy_(key_shares.logit(eps=1e-5))

    def forward(self, previous: Tensor, state: Tensor, resets: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The logits of each time step, given the keys of the one before, and the last state."""
        outputs, state = self.stack(previous.float(), state, resets)
        return linear(outputs, self.output.weight, self.output.bias), state


def delayed(roll: Tensor) -> Tensor:
    """The input that predicts `roll`: silence, then all of it but the last time step."""
    return functional.pad(roll, (0, 0, 1, -1))


@torch.no_grad()
def nats_per_step(model: PitchPredictor, rolls: Sequence[Tensor]) -> float:
    """The negative log-likelihood of whole pieces, each from the zero state, over their count of time steps."""
    by_length, total = sorted(rolls, key=len), 0.0
    for first in range(0, len(rolls), ROWS):
        group = by_length[first : first + ROWS]
        logits, _ = model(pad_sequence([delayed(roll) for roll in group]), model.stack.start(len(group)))
        for row, roll in enumerate(group):
            total += float(_summed_loss(logits[: len(roll), row], roll))
    return total / sum(map(len, rolls))


def _summed_loss(logits: Tensor, keys: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, keys.float(), reduction="sum")


def batches(rolls: Sequence[Tensor], seed: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Inputs, targets and resets, [BPTT, ROWS, ...], without end. Each row goes on from the batch before."""
    for epoch in itertools.count():
        pieces = [rolls[index] for index in RandomStream.EPOCH.generator(seed, epoch).permutation(len(rolls))]
        targets = torch.cat(pieces)
        resets = torch.cat([torch.arange(len(piece)) == 0 for piece in pieces])
        inputs = delayed(targets)
        inputs[resets] = False
        # The last row wraps around to the first pieces, so that no batch needs padding.
        length = math.ceil(len(targets) / (ROWS * BPTT)) * BPTT
        positions = torch.arange(ROWS * length).view(ROWS, length).T % len(targets)
        resets[positions[0]] = True
        for window in positions.split(BPTT):
            yield inputs[window], targets[window], resets[window]


class MusicTask(Task):
    network: PitchPredictor
    blind_loss = KEYS * math.log(2)

    def __init__(
        self, network: PitchPredictor, rolls: Sequence[Tensor], valid: Sequence[Tensor], noise: float, seed: int
    ) -> None:
        self.network, self._valid, self._noise = network, valid, noise
        self._batches, self._state = batches(rolls, seed), network.stack.start(ROWS)

    def loss(self, random: np.random.Generator, progress: float) -> Loss:
        inputs, targets, resets = next(self._batches)
        # The gradient is taken at noisy weights, and applied to the clean ones.
        noisy = {
            name: weight + self._noise * torch.from_numpy(random.standard_normal(weight.shape, np.float32))
            for name, weight in self.network.named_parameters()
            if self._noise and name.endswith("weight")
        }
        logits, state = torch.func.functional_call(self.network, noisy, (inputs, self._state, resets))
        self._state = state.detach()
        return Loss(_summed_loss(logits, targets) / (ROWS * BPTT), ROWS * BPTT)

    def validate(self, stored: StoredModel) -> Validation:
        return Validation(nats_per_step(self.network, self._valid))

    def carried(self) -> dict[str, Tensor]:
        return {"state": self._state}


def train(
    cell: str, hidden: int, rolls: Sequence[Tensor], valid: Sequence[Tensor], settings: Settings, seed: int
) -> tuple[PitchPredictor, float]:
    """The model that did best on `valid`, and its loss there."""
    torch.manual_seed(seed)
    model = PitchPredictor(cell, hidden, torch.cat(list(rolls)).float().mean(0))
    rates = {"lr": settings.lr, "weight_decay": settings.weight_decay, "clip": 1.0}
    plan = Plan(seed=seed, steps=settings.steps, seconds=None, batch_size=ROWS, validations=VALIDATIONS, **rates)
    first = StoredModel(
        tensors={name: weight.numpy().copy() for name, weight in model.state_dict().items()}, training={}
    )
    task = MusicTask(model, rolls, valid, settings.weight_noise, seed)
    with using_threads(1):
        best, _ = Loop(task, Checkpoint(best=first, plan=plan), Ranks(torch.device("cpu")), 1, time.monotonic()).fit()
    copy_into(dict(model.named_parameters()), best.tensors)
    return model, nats_per_step(model, valid)


def main() -> None:
    parser = argparse.ArgumentParser(description="Reproduce table 2 of Chung et al. 2014.")
    parser.add_argument("data", type=Path, help="a folder that holds music/SET/{train,valid,test}.jsonl")
    parser.add_argument("--sets", nargs="+", choices=PAPER, default=list(PAPER))
    parser.add_argument("--cells", nargs="+", choices=UNITS, default=list(UNITS))
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    rows = []
    for name in arguments.sets:
        folder = arguments.data / "music" / name
        try:
            rolls, valid, test = (read_rolls(folder / f"{split}.jsonl") for split in ("train", "valid", "test"))
        except (OSError, ValueError) as error:
            sys.exit(f"Cannot read the {name} set: {error}")
        for (cell, hidden), published in zip(UNITS.items(), PAPER[name], strict=True):
            if cell in arguments.cells:
                model, valid_loss = train(cell, hidden, rolls, valid, SETTINGS[name], arguments.seed)
                losses = (valid_loss, nats_per_step(model, test), published)
                parameters = sum(weight.numel() for weight in model.stack.parameters())
                rows.append([name, cell, str(hidden), f"{parameters:,}", *(f"{loss:.2f}" for loss in losses)])
                print(f"{name}, {cell}: {valid_loss:.3f} on validation", file=sys.stderr)
    print_table(["Set", "Cell", "Units", "Recurrent parameters", "Validation", "Test", "Paper's test"], rows)


if __name__ == "__main__":
    main()
