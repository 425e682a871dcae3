"""What is held out, and the plan, for the kinds that learn from answers."""

import csv
import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import CORPORA

from charlm.errors import OptionError
from charlm.kinds.classifier.dataset import ClassifierDataset
from charlm.kinds.supervised.planner import Size, plan_fields, sized
from charlm.kinds.supervised.split import matches_any
from charlm.kinds.tagger.dataset import TaggerDataset
from charlm.kinds.translator.dataset import TranslatorDataset
from charlm.training import hardware
from charlm.training.distributed import Ranks
from charlm.training.events import Note
from charlm.training.options import TrainOptions
from charlm.training.task import PriorModel, Sources

ROWS = [tuple(row) for row in csv.reader((CORPORA / "messages.csv").read_text("utf-8").splitlines()[1:])]
FORMS = {
    ClassifierDataset: lambda text, label: (text, label),
    TranslatorDataset: lambda text, label: (text, label),
    TaggerDataset: lambda text, label: (text.split(), [label] * len(text.split())),
}


def read(path, **options):
    events = []
    examples = ClassifierDataset.read(Sources([path]), TrainOptions(**options), None, events.append)
    return examples, " ".join(event.text for event in events if isinstance(event, Note))


@pytest.mark.parametrize("kind", FORMS)
@pytest.mark.parametrize("copies", [["{} Thanks.", "{} Please help"], ["Hello there, {} Thank you", "{}!!"]])
def test_near_copies_stay_on_one_side(kind, copies):
    originals = {(form.format(text), label): text for text, label in ROWS for form in ["{}", *copies]}
    examples = [FORMS[kind](*row) for row in originals]
    original_of = dict(zip(map(repr, examples), originals.values(), strict=True))
    split = kind(examples, [])
    held, trained = ({original_of[repr(example)] for example in side} for side in (split.valid, split.train))
    assert len(held) > 25 and not held & trained
    assert sorted(kind(examples[::-1], []).valid) == sorted(split.valid)


def test_an_upsampled_label_is_held_out_with_all_its_copies_and_measured_once():
    split = ClassifierDataset(ROWS + [("my key is jammed", "keys"), ("the fob has died", "keys")] * 40, [])
    [held] = [row for row in split.valid if row[1] == "keys"]
    assert held not in split.train and sum(label == "keys" for _, label in split.train) == 40


def test_texts_of_one_template_are_not_taken_for_copies():
    rows = [(f"order number {number} has not been delivered yet", "late") for number in range(1000, 1300)]
    assert len(ClassifierDataset(rows, []).valid) == 30


def test_a_file_in_a_labels_folder_stays_on_one_side_and_a_shared_line_is_counted():
    chance = random.Random(0)
    for number in range(40):
        Path(f"set/{number % 2}").mkdir(parents=True, exist_ok=True)
        lines = [f"{number} {chance.getrandbits(64):x}" for _ in range(10)]
        Path(f"set/{number % 2}/{number}.txt").write_text("\n".join([*lines, "Regards"]))
    split, notes = read("set", label_by_file=True)
    held, trained = ({text.split()[0] for text, _ in side} for side in (split.valid, split.train))
    assert held and not held & trained
    assert split.facts.overlap == len(held) and f"{len(held)} examples" in notes


def test_the_overlap_of_valid_is_left_out_and_counted():
    for name, rows in {"train": ROWS[:300], "valid": ROWS[280:]}.items():
        Path(name).write_text("".join(f"__label__{label} {text}\n" for text, label in rows), "utf-8")
    split, notes = read("train", valid="valid")
    assert split.valid == ROWS[300:] and "20 examples" in notes
    split, notes = read("train", valid="train")
    assert split.valid == read("train")[0].valid and "held out instead" in notes


def test_init_holds_out_nothing_that_the_model_trained_on():
    def after(split, rows, resuming=False):
        return TranslatorDataset(
            rows, [], earlier=PriorModel(stored=SimpleNamespace(corpus=split.facts), resuming=resuming)
        )

    first = TranslatorDataset(ROWS[::2], [])
    second = after(first, ROWS[:250])
    assert len(second.valid) > 15 and not set(second.valid) & set(first.train)
    assert after(second, ROWS[:250], resuming=True).valid == after(second, ROWS[:250]).valid == second.valid
    assert not set(after(second, ROWS).valid) & {*first.train, *second.train}
    assert not after(TranslatorDataset(ROWS, [("a", "b")]), ROWS).valid
    guesses = np.random.default_rng(0).integers(2**64, size=5000, dtype=np.uint64)
    assert matches_any(guesses, first.facts.fingerprints).mean() == pytest.approx(1 / 3, abs=0.04)


def test_two_processes_refuse_a_batch_of_one():
    ranks = Ranks(device=torch.device("cpu"), rank=0, size=2)
    with pytest.raises(OptionError, match="--batch-size 1 cannot be shared"):
        plan_fields(
            TranslatorDataset(ROWS, []),
            TrainOptions(batch_size=1),
            0,
            ranks,
            most_epochs=1,
            batch_size=8,
            lr=1,
            dropout=0,
        )


def test_a_gpu_speeds_up_the_network_but_not_lookups_or_steps(monkeypatch):
    def epochs(gpu_speed, network, lookups):
        monkeypatch.setattr(hardware, "speeds", lambda *_: hardware.Speeds(gpu_speed, 1e10))
        ranks, costs = SimpleNamespace(device=None, size=1), {"cost": lambda _: network, "cpu_cost": lambda _: lookups}
        return sized(pairs, TrainOptions(), ranks, [Size(1, 8, 8)], batch_size=8, fewest_epochs=1, **costs)[1]

    pairs = TranslatorDataset(ROWS, [])
    assert epochs(1e12, 0, 1e10) == epochs(1e10, 0, 1e10)
    assert epochs(1e11, 1e14, 0) == pytest.approx(10 * epochs(1e10, 1e14, 0), rel=0.01)
