"""The planner's rules, on a machine of a given speed."""

import random
from dataclasses import replace
from functools import cache

import pytest
from conftest import CORPORA

from charlm.kinds.language import planner
from charlm.kinds.language.dataset import LanguageDataset
from charlm.kinds.language.planner import Machine, Planner
from charlm.training.events import ignore
from charlm.training.options import TrainOptions
from charlm.training.task import Sources

NAMES = (CORPORA / "names.txt").read_text("utf-8").split()
SPEED = 3e10


@cache
def corpus_of(name, tokenizer=None):
    chance = random.Random(0)
    texts = {
        "names": NAMES,
        "names twice": NAMES * 2,
        "tiny": NAMES[:200],
        "korean": (CORPORA / "korean.txt").read_text("utf-8").splitlines(),
        "prose": [" ".join(chance.choices(NAMES, k=15)) for _ in range(10_000)],
    }[name]
    corpus = LanguageDataset.read(Sources([], texts), TrainOptions(tokenizer=tokenizer), None, ignore)
    return replace(corpus, seconds_to_read=0)


def choose(name, speed=SPEED, **options):
    return Planner(corpus_of(name), TrainOptions.from_keywords(options), None, Machine(speed, speed)).choose(1)


@pytest.mark.parametrize(
    ("name", "tokenizer", "regime"),
    [
        ("names", None, planner.LIST),
        ("prose", None, planner.LETTERS),
        ("korean", None, planner.LARGE_SCRIPT),
        ("prose", "word", planner.WORDS),
        ("korean", "sentencepiece", planner.PIECES),
    ],
)
def test_the_regime_follows_from_the_tokens(name, tokenizer, regime):
    assert planner.regime_of(corpus_of(name, tokenizer)) is regime


def test_more_time_buys_a_wider_network_and_more_dropout():
    plans, shapes = zip(*(choose("prose", time=seconds) for seconds in (5, 60, 1000)), strict=True)
    assert shapes[0].hidden < shapes[1].hidden <= shapes[2].hidden
    assert 0 == plans[0].dropout < plans[1].dropout < plans[2].dropout


def test_a_long_run_on_much_prose_gets_two_layers_for_the_weights_of_one(monkeypatch):
    assert choose("prose", epochs=20)[1].layers == 1
    monkeypatch.setattr(planner, "LETTERS", replace(planner.LETTERS, most_width=20))  # as for 100 times the text
    deep, flat, given, brief = (
        choose("prose", **options)[1]
        for options in ({"epochs": 20}, {"epochs": 20, "layers": 1}, {"epochs": 20, "hidden": 300}, {"epochs": 1})
    )
    assert (deep.layers, flat.layers, given.layers, brief.layers) == (2, 1, 1, 1)
    assert deep.recurrent_parameters == pytest.approx(flat.recurrent_parameters, rel=0.2)


def test_batches_grow_with_the_new_text_and_not_with_more_passes_over_it(monkeypatch):
    monkeypatch.setattr(planner, "_ENOUGH_STEPS", 400)  # as for ten times the text
    part, whole, repeated = (choose("prose", **each)[0] for each in ({"steps": 600}, {"epochs": 1}, {"epochs": 5}))
    assert part.batch_size < whole.batch_size == repeated.batch_size
    assert whole.steps == pytest.approx(400, rel=0.15)


def test_a_machine_that_drifts_by_a_tenth_gets_much_the_same_plan():
    for seconds in range(10, 400, 13):
        (slow, narrow), (fast, wide) = (choose("prose", speed, time=seconds) for speed in (SPEED, 1.1 * SPEED))
        assert 0 <= wide.hidden - narrow.hidden <= 16
        assert abs(fast.dropout - slow.dropout) < 0.03
        assert fast.lr == pytest.approx(slow.lr, rel=0.1)


def test_a_number_of_steps_or_epochs_needs_no_clock():
    for budget in ({"steps": 500}, {"epochs": 3}):
        assert choose("names", SPEED, **budget) == choose("names", 0, **budget)
    plan, _ = choose("names", epochs=3)
    assert plan.seconds is None
    assert plan.steps * plan.batch_size * plan.bptt == pytest.approx(3 * len(corpus_of("names").tokens), rel=0.01)


def test_with_no_budget_a_small_list_ends_by_passes_and_any_run_within_five_minutes():
    plan, _ = choose("names")
    assert plan.seconds <= 300
    assert 10 < plan.steps * plan.batch_size * plan.bptt / len(corpus_of("names").tokens) <= 60


def test_only_several_passes_over_a_list_or_words_are_averaged():
    once, twice, often = (choose("names", epochs=epochs)[0].averaging for epochs in (1, 2, 8))
    assert 0 == once < twice < often == 1
    assert choose("prose", epochs=8)[0].averaging == 0


def test_copies_do_not_lengthen_a_run():
    assert choose("names twice")[0].steps == pytest.approx(choose("names")[0].steps, rel=0.1)


def test_every_flag_overrides_its_rule():
    recipe = {"batch_size": 3, "bptt": 7, "lr": 0.5, "dropout": 0.01, "weight_decay": 0.0, "clip": 0.0}
    sizes = {"cell": "gru", "layers": 3, "hidden": 11, "embedding": 5}
    plan, shape = choose("prose", **recipe, **sizes)
    assert {name: getattr(plan, name) for name in recipe} == recipe
    assert {name: getattr(shape, name) for name in sizes} == sizes
    assert max(plan.input_dropout, plan.weight_dropout) == 0.01


@pytest.mark.parametrize(
    ("name", "options", "index", "recent"),
    [
        ("prose", {}, True, True),
        ("prose", {"recall": False}, False, True),
        ("prose", {"fingerprints": False}, False, True),
        ("prose", {"ngrams": False}, False, False),
        ("prose", {"ngrams": False, "recall": True}, True, False),
        ("prose", {"hidden": 8, "embedding": 8}, True, True),
        ("prose", {"hidden": 8, "embedding": 8, "ngrams": True, "recall": True}, True, True),
        ("tiny", {}, False, False),
    ],
)
def test_which_counts_a_model_gets(name, options, index, recent):
    _, shape = choose(name, **options)
    assert (shape.holds_phrases, shape.matches_recent) == (index, recent)


def test_a_slow_machine_counts_only_what_its_time_allows():
    tokens = len(corpus_of("prose").tokens)
    assert choose("prose", SPEED / 30, time=5)[0].counted_room < tokens == choose("prose", time=5)[0].counted_room
