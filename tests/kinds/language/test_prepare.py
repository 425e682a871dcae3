"""From a corpus to training tokens: the unit, the held-out text, the notes, and corpora at the extremes."""

import math
import random
import string
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from conftest import CORPORA, TINY

import charlm
from charlm.kinds.language.dataset import LanguageDataset
from charlm.training.events import Note
from charlm.training.options import TrainOptions
from charlm.training.task import Sources

KINDS = ["char", "word", "sentencepiece"]
NAMES = sorted((CORPORA / "names.txt").read_text(encoding="utf-8").split())
KOREAN = (CORPORA / "korean.txt").read_text(encoding="utf-8").splitlines()


def prepared(lines, **options):
    """What preparation gives, and its notes as one text."""
    events = []
    Path("corpus.txt").write_text("\n".join(lines) + "\n", "utf-8")
    result = LanguageDataset.read(Sources(["corpus.txt"]), TrainOptions(**options), None, events.append)
    return result, " ".join(event.text for event in events if isinstance(event, Note))


def training_side(result):
    return [result.tokenizer.decode(ids) for ids in np.split(result.tokens, np.flatnonzero(result.tokens == 0) + 1)][
        :-1
    ]


def with_gaps(lines, every):
    return [each for start in range(0, len(lines), every) for each in [*lines[start : start + every], ""]]


@pytest.mark.parametrize(
    ("lines", "unit"),
    [
        (NAMES, "line"),
        (with_gaps(NAMES, 1), "line"),
        (with_gaps(NAMES, 160), "line"),
        (with_gaps(NAMES[:20], 5), "line"),
        (with_gaps(KOREAN, 200), "line"),
        (with_gaps(KOREAN, 2), "paragraph"),
        (with_gaps(KOREAN, 14), "paragraph"),
    ],
)
def test_the_unit_follows_from_the_empty_lines(lines, unit):
    facts = prepared(lines)[0].facts
    assert (facts.unit, facts.carry) == (unit, unit == "paragraph")


def test_the_unit_and_carry_can_be_given():
    facts = prepared(with_gaps(KOREAN[:40], 2), unit="line", carry=True)[0].facts
    assert (facts.unit, facts.carry, facts.sequences) == ("line", True, 40)
    facts = prepared(with_gaps(KOREAN[:40], 20), unit="paragraph", carry=False)[0].facts
    assert (facts.unit, facts.carry, facts.sequences) == ("paragraph", False, 2)


@pytest.mark.parametrize("kind", KINDS)
def test_a_sorted_list_with_copies_is_split_fairly(kind):
    lines = sorted(NAMES + NAMES[::3])
    result, _ = prepared(lines, tokenizer=kind, vocab_size=5000)
    kept = training_side(result)
    assert sorted(kept + result.valid_texts) == lines
    assert not set(kept) & set(result.valid_texts)
    quarters = np.bincount([4 * NAMES.index(name) // len(NAMES) for name in result.valid_texts]) / len(
        result.valid_texts
    )
    assert quarters == pytest.approx([0.25] * 4, abs=0.08)
    assert all(name in result.fingerprints for name in NAMES[::20])


def test_copies_that_differ_only_in_spacing_stay_together_when_pretokenized():
    lines = [f"{name}{space}x" for name in NAMES[:300] for space in (" ", "  ")]
    result, _ = prepared(lines, tokenizer="word", pretokenized=True)
    assert result.valid_texts
    assert not set(training_side(result)) & {" ".join(line.split()) for line in result.valid_texts}


def test_one_much_repeated_line_does_not_spoil_the_split():
    for name in NAMES[:30]:
        result, _ = prepared([name] * 300 + NAMES[-300:])
        assert result.valid_texts
        assert name not in result.valid_texts


@pytest.mark.parametrize("kind", KINDS)
def test_with_carry_the_held_out_text_is_contiguous_blocks(kind):
    result, _ = prepared(NAMES, tokenizer=kind, vocab_size=5000, carry=True)
    places = np.array([NAMES.index(name) for name in result.valid_texts])
    assert 2 <= (np.diff(places) != 1).sum() < 8
    assert places[0] < len(NAMES) / 4 < 3 * len(NAMES) / 4 < places[-1]
    assert training_side(result) == sorted(set(NAMES) - set(result.valid_texts))


def test_words_seen_only_in_held_out_text_are_unknown():
    result, notes = prepared(KOREAN, tokenizer="word")
    assert result.counts[2:].all()
    assert result.tokenizer.encode(result.valid_texts).unknown
    assert "--tokenizer char or --tokenizer sentencepiece" in notes
    assert not prepared([f"the {a} saw a {b}" for a in NAMES[:20] for b in NAMES[:20]], tokenizer="word")[1]


def test_every_character_is_known_even_if_held_out():
    result, _ = prepared(KOREAN)
    assert not result.counts[2:].all()
    assert not result.tokenizer.encode(KOREAN).unknown


def test_a_validation_file_leaves_the_whole_corpus_to_train_on():
    Path("valid.txt").write_text("one\ntwo\n")
    result, _ = prepared(NAMES, valid="valid.txt")
    assert (result.valid_texts, training_side(result)) == (["one", "two"], NAMES)
    assert NAMES[-1] in result.fingerprints
    Path("valid.txt").write_text(" \n")
    with pytest.raises(charlm.CharlmError, match=r"valid\.txt is empty"):
        prepared(NAMES, valid="valid.txt")


def test_a_large_validation_file_is_sampled_from_end_to_end():
    Path("valid.txt").write_text("".join(f"{number}\n" for number in range(100_000)))
    result, notes = prepared(NAMES, valid="valid.txt", time=10)
    assert 25_000 < sum(map(len, result.valid_texts)) <= 100_000
    assert int(result.valid_texts[0]) < 20_000 < 80_000 < int(result.valid_texts[-1])
    assert "sample of valid.txt" in notes


@pytest.mark.parametrize("kind", KINDS)
def test_too_large_a_vocabulary_shrinks_with_a_note(kind):
    result, notes = prepared(KOREAN[:200], tokenizer=kind, vocab_size=50_000)
    assert result.tokenizer.size < 5000
    assert "below --vocab-size 50,000" in notes


@pytest.mark.parametrize(
    "lines",
    [["emma"], NAMES[:5], ["a"], ["a" * n for n in range(1, 60)], ["the same line"] * 500, ["\t\u2581"], ["!"] * 9],
    ids=["one line", "five lines", "one character", "one distinct character", "all alike", "tab", "no word"],
)
@pytest.mark.parametrize("kind", KINDS)
def test_the_smallest_corpora_train_and_sample(kind, lines):
    size = 100 if kind == "word" else None  # no word is in two sequences, so the default is refused
    model = charlm.train(texts=lines, tokenizer=kind, vocab_size=size, steps=3, **TINY)
    assert len(model.sample(3, seed=1, max_length=20)) == 3
    assert math.isfinite(model.score(lines[0]).log_prob)
    nothing_held = model.info()["training"]["valid"] is None
    assert nothing_held == (len(set(lines)) <= 5)
    assert nothing_held == ("Nothing could be held out" in prepared(lines, tokenizer=kind, vocab_size=size)[1])


@pytest.mark.parametrize("alphabet", ["ACGT", string.ascii_lowercase[:6] + " "], ids=["genome", "text8"])
@pytest.mark.parametrize("kind", KINDS)
def test_one_long_line_takes_bounded_memory(kind, alphabet, monkeypatch):
    monkeypatch.setattr("charlm.text.tokenizers.pieces._SAMPLE_CHARACTERS", 5000)
    length = 100_000
    Path("long.txt").write_text("".join(random.Random(0).choices(alphabet, k=length)) + "a")
    settings = TINY | {"hidden": 16, "ngrams": False, "vocab_size": 300}
    model = charlm.train("long.txt", tokenizer=kind, steps=1, **settings)
    assert model.info()["training"]["valid"]["characters"] < length / 10
    tracemalloc.start()
    try:
        score = model.perplexity("long.txt", threads=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (score.sequences, score.characters) == (1, length + 2)
    # A state for each character would take 64 bytes more, and its logits up to 1,200.
    assert peak < 3e6 + 40 * length
