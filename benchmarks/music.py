"""Table 2 of Chung et al. 2014, on charlm's recurrent stack. docs/music.md gives the method and the results.

python -m benchmarks.music DATA [--sets jsb pianomidi] [--cells rnn] [--seed 1]
"""

import argparse
import itertools
import json
import math
import sys
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from benchmarks.harness import print_table
from charlm.training.nn.compiled_scan import linear
from charlm.training.nn.recurrent import RecurrentStack

LOWEST_PITCH, KEYS = 21, 88
UNITS = {"rnn": 100, "gru-original": 46, "lstm-peephole": 36}
# Test nats for each time step, in the order of UNITS.
PAPER = {
    "nottingham": (3.13, 3.23, 3.20),
    "jsb": (9.10, 8.54, 8.67),
    "musedata": (6.23, 5.99, 6.23),
    "pianomidi": (9.03, 8.82, 9.03),
}
ROWS, BPTT, WARM_UP_STEPS, VALIDATIONS = 16, 32, 50, 10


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


def batches(rolls: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Inputs, targets and resets, [BPTT, ROWS, ...], without end. Each row goes on from the batch before."""
    while True:
        pieces = [rolls[index] for index in torch.randperm(len(rolls)).tolist()]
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


def train(
    cell: str, hidden: int, rolls: Sequence[Tensor], valid: Sequence[Tensor], settings: Settings, seed: int
) -> tuple[PitchPredictor, float]:
    """The model that did best on `valid`, and its loss there."""
    torch.manual_seed(seed)
    model = PitchPredictor(cell, hidden, torch.cat(list(rolls)).float().mean(0))
    matrices = [weight for name, weight in model.named_parameters() if name.endswith("weight")]
    others = [weight for name, weight in model.named_parameters() if not name.endswith("weight")]
    groups = [{"params": matrices, "weight_decay": settings.weight_decay}, {"params": others, "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    state, best, best_loss = model.stack.start(ROWS), model, math.inf
    stream = itertools.islice(batches(rolls), settings.steps)
    for step, (inputs, targets, resets) in enumerate(stream, 1):
        # The gradient is taken at noisy weights, and applied to the clean ones.
        clean = [weight.data for weight in matrices]
        if settings.weight_noise:
            for weight in matrices:
                weight.data = weight.data + settings.weight_noise * torch.randn_like(weight)
        logits, state = model(inputs, state.detach(), resets)
        optimizer.zero_grad()
        (_summed_loss(logits, targets) / (ROWS * BPTT)).backward()
        for weight, values in zip(matrices, clean, strict=True):
            weight.data = values
        nn.utils.clip_grad_norm_(matrices + others, 1.0)
        for group in optimizer.param_groups:
            group["lr"] = settings.lr * min(step / WARM_UP_STEPS, 1 - (step - 1) / settings.steps)
        optimizer.step()
        is_due = (settings.steps - step) % math.ceil(settings.steps / VALIDATIONS) == 0
        if is_due and (loss := nats_per_step(model, valid)) < best_loss:
            best, best_loss = deepcopy(model), loss
    return best, best_loss


def main() -> None:
    parser = argparse.ArgumentParser(description="Reproduce table 2 of Chung et al. 2014.")
    parser.add_argument("data", type=Path, help="a folder that holds music/SET/{train,valid,test}.jsonl")
    parser.add_argument("--sets", nargs="+", choices=PAPER, default=list(PAPER))
    parser.add_argument("--cells", nargs="+", choices=UNITS, default=list(UNITS))
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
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
