"""Budgets, on a clock that moves only when the test says so."""

import time

import pytest
from runs import FIXED, NAMES

from charlm.kinds.train import train_model
from charlm.training import hardware
from charlm.training.budget import Clock, Spent, schedule
from charlm.training.events import Note, Stepped
from charlm.training.options import TrainOptions
from charlm.training.task import Plan, Sources


@pytest.fixture
def now(monkeypatch):
    seconds = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: seconds[0])
    monkeypatch.setattr(hardware, "weights_per_second", lambda *_: 1e10)
    return seconds


def run(now, seconds_a_step, start_up=0.0, **options):
    """The progress after each step, the notes, and the seconds that the whole command took."""
    progress, notes, began = [], [], now[0] - start_up

    def report(event):
        if isinstance(event, Stepped):
            progress.append(event.progress)
            now[0] += seconds_a_step
        elif isinstance(event, Note):
            notes.append(event.text)

    train_model(Sources([NAMES]), TrainOptions(**FIXED | options), report, started=began)
    return progress, " ".join(notes), now[0] - began


def test_time_covers_the_whole_command(now):
    progress, notes, seconds = run(now, 0.5, start_up=10, time=60)
    assert (len(progress), notes) == (100, "")
    assert 59 < seconds <= 60
    assert progress == pytest.approx([step / 100 for step in range(100)], abs=0.01)


def test_a_slow_start_leaves_training_half_and_says_so(now):
    progress, notes, _ = run(now, 1, start_up=50, time=60)
    assert len(progress) == 30 and "still gets half" in notes


def test_with_no_budget_a_slow_machine_ends_within_five_minutes(now):
    assert 270 < run(now, 5)[2] < 300


def test_a_quick_machine_stops_when_more_passes_would_not_help(now):
    progress, notes, seconds = run(now, 0.001, time="1h", batch_size=256, bptt=64, hidden=4, embedding=4)
    assert progress[-1] == 1 and seconds < 1 and "before its time was up" in notes


def test_steps_ignore_the_clock(now):
    assert run(now, 10_000, steps=4)[0] == [0.25, 0.5, 0.75, 1]


def test_a_resumed_clock_spreads_what_is_left_over_the_time_that_is_left(now):
    plan = Plan(seed=0, steps=None, seconds=100, batch_size=1, lr=1, weight_decay=0, clip=0, validations=1)
    clock = Clock(plan, Spent(seconds=60, progress=0.6, seconds_left=40), now[0])
    now[0] += 20
    assert (clock.progress(0), clock.seconds) == pytest.approx((0.8, 80), abs=0.01)


def test_the_rate_warms_up_holds_and_falls_to_zero():
    shares = [schedule(step, step / 1000) for step in (0, 9, 19, 300, 650, 1000)]
    assert shares == pytest.approx([0.05, 0.5, 1, 1, 0.5, 0])


def test_the_rate_falls_less_the_more_is_averaged():
    assert [schedule(1000, 1, averaging) for averaging in (0, 0.5, 1)] == [0, 0.5, 1]
