"""The model that a user gets with no sizes given: it has an index, and corpora that repeat themselves do it no harm."""

import math
import random
import shutil
import string
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import CORPORA

import charlm
from charlm.kinds.language import planner
from charlm.kinds.language.batches import TokenBatches
from charlm.kinds.language.dataset import LanguageDataset
from charlm.kinds.language.repeats import IndexedText
from charlm.kinds.language.train import LanguageTask
from charlm.kinds.train import train_model
from charlm.layers import counts_reference
from charlm.layers.counts_reference import MATCH_LIMIT
from charlm.text import overlaps
from charlm.text.tokenizers import EOS
from charlm.training import distributed
from charlm.training.events import Note, ignore
from charlm.training.options import TrainOptions
from charlm.training.task import Cursor, Sources

SMALL = {"hidden": 32, "seed": 1, "threads": 1, "device": "cpu"}
NAMES = (CORPORA / "names.txt").read_text("utf-8").split()
KOREAN = (CORPORA / "korean.txt").read_text("utf-8").splitlines()


def sentences(count, seed):
    """Each word depends on the one before, so that phrases recur but whole lines do not."""
    chance, words, lines = random.Random(seed), NAMES[::20], []
    for _ in range(count):
        places = [chance.randrange(len(words))]
        for _ in range(9):
            places.append((7 * places[-1] + int(chance.expovariate(0.15))) % len(words))
        lines.append(" ".join(words[place] for place in places))
    return lines


OLD, NEW = sentences(400, 0), sentences(100, 1)


def train(texts, **options):
    """The model, and its notes as one text."""
    events = []
    settings = TrainOptions.from_keywords({"steps": 100} | ({} if "init" in options else SMALL) | options)
    model, _ = train_model(Sources([], texts), settings, events.append)
    return model, " ".join(event.text for event in events if isinstance(event, Note))


def bits(model, texts):
    scores = model.score(texts)
    return -sum(score.log_prob for score in scores) / sum(score.characters for score in scores) / math.log(2)


def counted_lines(model):
    text = model.stored.tensors.get("counted_text", np.zeros(MATCH_LIMIT))[MATCH_LIMIT:]
    return [model.stored.tokenizer.decode(ids) for ids in np.split(text, np.flatnonzero(text == EOS) + 1)[:-1]]


@pytest.fixture(scope="module")
def once(tmp_path_factory):
    path = tmp_path_factory.mktemp("once") / "model.safetensors"
    train(OLD, output=path)
    return path


@pytest.mark.parametrize("tokenizer", ["char", "word", "sentencepiece"])
def test_probabilities_sum_to_one_and_samples_match_scores(tokenizer):
    model, _ = train(sentences(1500, 0), tokenizer=tokenizer, steps=30)
    assert model.stored.architecture.counted_tokens and model.stored.architecture.recent
    for prompt in ("", OLD[0][:30], NEW[0] + " " + NEW[0][:20]):
        assert sum(each.prob for each in model.next(prompt, k=0)) == pytest.approx(1, abs=1e-4)
    if tokenizer == "char":
        samples = [
            sample
            for sample in model.sample(20, seed=1)
            if sample.finish == "eos" and sample.text == sample.text.strip()
        ]
        assert len(samples) > 10
        scores = model.score([sample.text for sample in samples])
        assert [each.log_prob for each in samples] == pytest.approx([each.log_prob for each in scores], abs=2e-3)


def test_the_index_pays(once):
    assert bits(charlm.load(once), NEW) < 0.8 * bits(train(OLD, recall=False)[0], NEW)


def test_the_trainer_looks_up_what_a_model_without_that_line_would():
    options = TrainOptions.from_keywords(SMALL | {"steps": 1, "bptt": 256, "batch_size": 1})
    corpus = LanguageDataset.read(Sources([], OLD), options, None, ignore)
    with distributed.join("cpu", ignore) as ranks:
        plan, stored = LanguageTask.initialize(corpus, options, 1, None, ranks, ignore)
        plan = replace(plan, index_dropout=0.0)
        followers, _ = LanguageTask(corpus, plan, stored, Cursor(), ranks, 1)._tally(
            batch := TokenBatches(corpus, plan, Cursor(), stored.architecture).next()
        )
    first, last = np.flatnonzero(batch.resets)[1:3]
    start, end = MATCH_LIMIT + batch.places[first, 0], MATCH_LIMIT + batch.places[last - 1, 0] + 1
    order = stored.tensors["counted_order"]
    line = batch.ids[first:last, 0].astype(corpus.tokens.dtype)
    index = stored.tensors["counted_text"], order[(order < start) | (order >= end)], stored.architecture.settings
    places = np.arange(1, len(line) + 1)
    expected, _ = counts_reference.tally(*index, stored.tensors["embedding"], line, places, places, None)

    def dense(followers):
        table, (entries, owners) = np.zeros((len(followers.spans), corpus.tokenizer.size, 10)), followers.entries()
        table[owners, followers.tokens[entries]] = followers.features[entries]
        return table

    # Where more places match in full than one lookup reads, each side takes its own even sample of them.
    agree = np.isclose(dense(followers)[first:last], dense(expected), atol=1e-4).all(axis=(1, 2))
    assert agree[1:].mean() > 0.9


# An edit is itself something to learn, and costs these easy lines a little.
@pytest.mark.parametrize(
    ("edit", "slack"), [(lambda line: line, 1.03), (lambda line: f"rt {line}", 1.06), (lambda line: line[:-1], 1.06)]
)
def test_a_corpus_given_twice_is_as_good_as_once(once, edit, slack):
    twice, _ = train(OLD + [edit(line) for line in OLD])
    assert bits(twice, NEW) < slack * bits(charlm.load(once), NEW)
    assert len(counted_lines(twice)) <= len(OLD)


def test_running_text_given_twice_is_as_good_as_once():
    once, twice = (train(OLD * copies, carry=True)[0] for copies in (1, 2))
    assert bits(twice, NEW) < 1.03 * bits(once, NEW)


def test_frequent_lines_are_all_learnt_at_their_frequency():
    frequent = NAMES[1000:3600:100]
    model, _ = train(NAMES[:1000] + frequent * 10, hidden=None, steps=600)
    log_probs = [score.log_prob for score in model.score(frequent)]
    assert log_probs == pytest.approx([math.log(10 / 1260)] * 26, abs=2)
    assert np.mean(log_probs) == pytest.approx(math.log(10 / 1260), abs=1)


def test_the_text_just_read_teaches_a_new_name():
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefgh", k=12)) for _ in range(1001)]
    model, _ = train([f"{word} and {word}" for word in words[1:]])
    steps = model.score(f"{words[0]} and {words[0]}", tokens=True).steps
    assert np.mean([step.log_prob for step in steps[:12]]) < -1.8
    assert np.mean([step.log_prob for step in steps[-9:]]) > -0.3


def test_fine_tuning_counts_both_corpora_and_each_line_once(once):
    tuned, _ = train(OLD[:200] + NEW, init=once, steps=0)
    lines = Counter(counted_lines(tuned))
    assert set(counted_lines(charlm.load(once))) < set(lines)
    assert len(set(NEW) & set(lines)) > 80
    assert max(lines.values()) == 1


def test_fine_tuning_on_the_same_text_does_not_teach_blind_trust(once):
    tuned, notes = train(OLD, init=once, seed=1)
    assert bits(tuned, NEW) < 1.03 * bits(charlm.load(once), NEW)
    assert "left out of the figure" not in notes


@pytest.mark.parametrize("flag", ["recall", "fingerprints"])
def test_a_corpus_can_be_kept_out_of_the_file(once, flag):
    assert not counted_lines(train(OLD, steps=1, **{flag: False})[0])
    tuned, _ = train(NEW, init=once, steps=1, output="tuned", **{flag: False})
    assert counted_lines(charlm.load("tuned")) == counted_lines(tuned) == counted_lines(charlm.load(once))


def test_the_model_alone_is_nearly_as_good_as_one_with_no_index(once):
    shutil.copy(once, "alone.safetensors")
    alone = charlm.load("alone.safetensors")
    assert bits(alone, NEW) < 1.1 * bits(train(OLD, recall=False)[0], NEW)
    assert sum(each.prob for each in alone.next(NEW[0][:20], k=0)) == pytest.approx(1, abs=1e-4)


def test_a_rare_template_of_a_log_is_learnt_though_one_of_its_lines_is_held_out():
    lines = sentences(300, 0)
    lines += [f"job {number} was moved to the back of the longest queue" for number in range(1000, 1420)]
    lines += [f"the user with number {number} has logged in once again" for number in range(100, 250)]
    lines += [f"the disk of runner number {number} is nearly out of space" for number in range(100, 140)]
    model, _ = train(lines, steps=1)
    held_out = set(lines) - set(counted_lines(model))
    assert 0 < sum("disk" in line for line in held_out) < 10


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_a_source_of_few_lines_comes_out_at_its_probabilities(cell):
    source = {"ab": 0.4, "abc": 0.2, "ba": 0.2, "c": 0.1, "cab": 0.1}
    lines = random.Random(0).choices(list(source), list(source.values()), k=20_000)
    model, _ = train(lines, cell=cell, layers=2, steps=400)
    assert model.stored.architecture.counted_tokens
    assert {score.text: math.exp(score.log_prob) for score in model.score(list(source))} == pytest.approx(
        source, abs=0.02
    )


def chunks(lines, stride):
    text = " ".join(lines)
    return [text[start : start + 200] for start in range(0, len(text) - 200, stride)]


def joined_anew(lines):
    return [
        f"{first} {second}" for first, second in zip(lines * 2, random.Random(0).sample(lines * 2, 800), strict=True)
    ]


@pytest.mark.parametrize(
    ("corpus", "plain", "new"),
    [
        (random.Random(0).sample(chunks(OLD, 50), len(chunks(OLD, 50))), chunks(OLD, 200), chunks(NEW, 200)),
        (
            joined_anew(OLD),
            [" ".join(OLD[at : at + 2]) for at in range(0, 400, 2)],
            [" ".join(NEW[at : at + 2]) for at in range(0, 100, 2)],
        ),
    ],
    ids=["chunks", "pairs"],
)
def test_repeats_inside_longer_lines_neither_flatter_nor_mislead(corpus, plain, new):
    model, notes = train(corpus)
    assert "overlap" in notes
    assert model.info()["training"]["valid"]["bits_per_char"] == pytest.approx(bits(model, new), rel=0.2)
    assert bits(model, new) < 1.1 * bits(train(plain)[0], new)


@pytest.mark.parametrize("seen", [OLD[:100], [line[:-1] for line in OLD[:100]], chunks(OLD[:100], 200)])
def test_validation_text_that_the_corpus_has_is_left_out_and_counted(seen):
    Path("valid.txt").write_text("\n".join(seen + NEW), "utf-8")
    model, notes = train(OLD, valid="valid.txt", steps=20)
    assert f"{len(seen)} of {len(seen) + 100} validation sequences are left out" in notes
    assert model.info()["training"]["valid"]["bits_per_char"] == pytest.approx(bits(model, NEW), rel=1e-3)


def test_a_validation_file_that_is_all_in_the_corpus_gives_way_to_held_out_text(once):
    Path("valid.txt").write_text("\n".join(OLD[:50]), "utf-8")
    figures = train(OLD, valid="valid.txt", steps=0)[0].info()["training"]["valid"]
    assert figures["characters"] == charlm.load(once).info()["training"]["valid"]["characters"]


def test_fine_tuning_measures_only_text_that_the_start_has_not_learnt(once):
    learnt = set(counted_lines(charlm.load(once)))
    tuned, notes = train([*learnt, *NEW], init=once, steps=0)
    assert "may have learnt them" in notes
    assert tuned.info()["training"]["valid"]["bits_per_char"] > 0.8 * bits(tuned, sentences(100, 5))


@pytest.mark.parametrize("labels", [None, ["a", "b"] * 220])
def test_filter_judges_the_models_own_corpus_as_new_text(labels):
    chance = random.Random(0)
    junk = ["".join(chance.choices(string.ascii_lowercase + "  ", k=60)).strip() for _ in range(40)]
    model = charlm.train(texts=OLD + junk, labels=labels, steps=100, **SMALL)
    kept = set(charlm.filter(model, OLD + junk + NEW, keep=500))
    assert not kept & set(junk)
    # Were their own entries visible, the corpus's lines would take all of the better half.
    assert len(set(charlm.filter(model, OLD + NEW, keep=250)) & set(NEW)) > 20


def test_naming_both_sizes_keeps_the_index_and_the_cache():
    shape = train(OLD, embedding=16, steps=0)[0].stored.architecture
    assert shape.embedding == 16 and shape.counted_tokens and shape.recent


def test_an_index_that_is_short_of_room_counts_evenly_and_says_so(monkeypatch):
    lines = sentences(8000, 2)
    monkeypatch.setattr(planner, "_MOST_COUNTED", 150_000)
    monkeypatch.setattr(planner, "_MOST_COUNTED_BY_NUMPY", 150_000)
    model, notes = train(lines, steps=20)
    assert "taken evenly" in notes
    place = {line: number for number, line in enumerate(lines)}
    thirds = np.bincount([3 * place[line] // len(lines) for line in counted_lines(model)])
    assert 120_000 < model.stored.architecture.counted_tokens <= 150_000
    assert thirds.min() > 0.5 * thirds.max()
    assert bits(model, NEW) < 1.5


def test_each_place_is_hidden_from_its_own_lookup():
    corpus = LanguageDataset.read(Sources([], KOREAN + KOREAN[::3]), TrainOptions(), None, ignore)
    selection = IndexedText(corpus.repeats, len(corpus.tokens))
    text, ends = np.concatenate(list(selection.text())), np.flatnonzero(corpus.tokens == EOS)
    counted = 0
    for ids, (start, end) in zip(np.split(corpus.tokens, ends + 1), selection.hidden(ends), strict=False):
        line = np.append(EOS, ids).astype(text.dtype).tobytes()
        assert line not in text[:start].tobytes() and line not in text[end - 1 :].tobytes()
        counted += line in text.tobytes()
    assert counted > 0.8 * len(ends)


def test_a_labelled_model_writes_in_each_labels_style():
    texts, labels = NAMES[:900] + KOREAN[:100], ["latin"] * 900 + ["hangul"] * 100
    model = charlm.train(texts=texts, labels=labels, steps=300, **SMALL)
    assert model.info()["labels"] == {"latin": 900, "hangul": 100}
    for label, is_latin in (("latin", True), ("hangul", False)):
        assert (
            np.mean(
                [each.text.isascii() == is_latin for each in model.sample(200, label=label, temperature=0.7, seed=1)]
            )
            > 0.95
        )


def test_a_common_opening_phrase_does_not_make_a_large_corpus_chunks(monkeypatch):
    monkeypatch.setattr(overlaps, "_SCANNED_TOKENS", 2**12)
    monkeypatch.setattr(overlaps, "_SCANNED_RUN", 2**12)
    lines = [*(f"{NAMES[n]} said: {line}" for n, line in enumerate(OLD[:40])), *OLD]
    assert "overlap" not in train(lines + sentences(600, 7), steps=0)[1]
    assert "overlap" in train(chunks(OLD, 50), steps=0)[1]
