"""A loss that turns NaN or explodes costs a few steps, never the run."""

import math

import pytest
import torch
from runs import FIXED, MODEL, NAMES, RESUME, Run, assert_same_weights

import charlm
from charlm import CharlmError
from charlm.training.budget import DivergenceGuard
from charlm.training.loop import Loop
from charlm.training.weights import Weights


@pytest.fixture
def spoil(monkeypatch):
    """`spoil(factor, steps)` multiplies the weights just before those steps. It gives each step's share of the rate."""
    step_once, update = Loop._step, Weights.update

    def install(factor, steps):
        rates = []

        def spoilt_step(loop, progress):
            rates.append(None)
            if loop._position.step in steps:
                with torch.no_grad():
                    for weight in loop._weights.by_name.values():
                        weight.mul_(factor)
            step_once(loop, progress)

        def watched_update(weights, step, rate_share, *rest):
            rates[-1] = rate_share
            update(weights, step, rate_share, *rest)

        monkeypatch.setattr(Loop, "_step", spoilt_step)
        monkeypatch.setattr(Weights, "update", watched_update)
        return rates

    return install


@pytest.mark.parametrize("factor", [math.nan, 1e30, 100])
def test_training_goes_back_to_good_weights_at_a_lower_rate(spoil, factor):
    rates = spoil(factor, [110])
    run = Run(steps=150, **FIXED)
    assert run.notes.count("diverged") == 1
    assert "at the lower rate 0.002" in run.notes
    assert rates[111] == pytest.approx(rates[109] / 5, rel=0.1)
    before, after = (sum(run.losses[step] for step in range(first, first + 8)) / 8 for first in (95, 112))
    assert after == pytest.approx(before, abs=0.15)
    assert after < run.losses[1] - 0.3


def test_a_run_that_keeps_diverging_stops_and_keeps_its_best_model(spoil):
    rates = spoil(math.nan, range(110, 1000))
    with pytest.raises(CharlmError, match=rf"kept diverging.*smaller --lr.*{MODEL}"):
        Run(steps=1000, output=MODEL, **FIXED)
    assert len(rates) == 116
    untrained = Run(steps=0, **FIXED).model.perplexity(NAMES).bits_per_char
    assert charlm.load(MODEL).perplexity(NAMES).bits_per_char < untrained - 0.4
    assert not RESUME.exists()


def test_a_run_that_keeps_diverging_replaces_no_model():
    Run(steps=5, output=MODEL, **FIXED)
    before = MODEL.read_bytes()
    with pytest.raises(CharlmError, match=rf"kept diverging.*{MODEL} is unchanged.* is in {RESUME}"):
        Run(**FIXED | {"lr": 1e38}, steps=200, output=MODEL, overwrite=True)
    assert MODEL.read_bytes() == before
    assert charlm.load(RESUME).perplexity(NAMES).perplexity < 27
    assert Run(steps=6, output=MODEL, overwrite=True, **FIXED).training["steps"] == 6


def test_init_never_ends_worse_than_it_began(trained):
    base = charlm.load(trained("names"))
    tuned = Run(init=trained("names"), lr=0.3, steps=12, seed=1, threads=1)
    assert "--init stayed the best" in tuned.notes
    assert tuned.model.score("emma").log_prob == pytest.approx(base.score("emma").log_prob, abs=1e-4)
    assert Run(init=trained("names"), lr=0.002, steps=30, seed=1, threads=1).training["best_step"] > 0


@pytest.mark.parametrize("lr", [1e4, 1e38])
def test_an_absurd_rate_never_puts_a_broken_model_on_disk(lr):
    with pytest.raises(CharlmError, match="kept diverging"):
        Run(**FIXED | {"lr": lr}, steps=200, output=MODEL, checkpoint_every=0.001)
    assert charlm.load(MODEL).perplexity(NAMES).perplexity < 27


def test_a_rate_that_is_merely_too_high_still_gives_a_model():
    run = Run(**FIXED | {"lr": 10}, steps=200)
    assert "diverged" in run.notes
    assert run.training["valid"]["perplexity"] < 16


def test_weights_spoilt_by_the_last_step_are_not_kept(monkeypatch):
    def ruin(weights, *arguments):
        weights.by_name["output_bias"].detach().fill_(math.nan)

    monkeypatch.setattr(Weights, "update", ruin)
    charlm.train(texts=["too short to hold out"], steps=1, output=MODEL, **FIXED)
    assert math.isfinite(charlm.load(MODEL).score("to").log_prob)


def test_a_resumed_run_remembers_its_good_weights_and_its_lower_rate(spoil):
    spoil(math.nan, [55, 70])
    whole = Run(steps=80, output="whole", **FIXED)
    first = Run(steps=80, stop_at=60, output=MODEL, **FIXED)
    assert first.losses | Run(output=MODEL, resume=True).losses == whole.losses
    assert_same_weights(MODEL, "whole")


def test_one_hard_batch_is_not_an_explosion():
    watchdog = DivergenceGuard()
    assert all(
        watchdog.accepts(loss, 1.0, tokens=256, blind_loss=math.log(30)) for loss in [3.4, *[2.0] * 50, 12.0, 2.0]
    )
