"""The music benchmark's loss, against cases with a known answer."""

import math

import pytest
import torch

from benchmarks.music import KEYS, PitchPredictor, Settings, nats_per_step, train


def test_the_loss_is_summed_over_keys_and_averaged_over_all_time_steps():
    model = PitchPredictor("rnn", 4, torch.full([KEYS], 0.1))
    torch.nn.init.zeros_(model.output.weight)
    silence, full = torch.zeros(7, KEYS, dtype=torch.bool), torch.ones(2, KEYS, dtype=torch.bool)
    expected = -KEYS * (7 * math.log(0.9) + 2 * math.log(0.1)) / 9
    assert nats_per_step(model, [silence, full]) == pytest.approx(expected, rel=1e-5)


def test_training_reaches_the_entropy_and_cannot_see_the_answer():
    # Key 0 is a coin toss, and key 1 repeats it one step later: ln 2 nats for each step.
    tosses = torch.rand(64, 50, generator=torch.Generator().manual_seed(1)) < 0.5
    rolls = torch.zeros(64, 50, KEYS, dtype=torch.bool)
    rolls[:, :, 0], rolls[:, 1:, 1] = tosses, tosses[:, :-1]
    settings = Settings(steps=120, lr=0.05, weight_decay=0, weight_noise=0.01)
    _, loss = train("gru-original", 8, list(rolls[:48]), list(rolls[48:]), settings, seed=1)
    assert loss == pytest.approx(math.log(2), abs=0.03)
