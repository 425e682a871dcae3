"""Scores are probabilities, and depend on nothing but the text."""

import itertools
import math
import random
from pathlib import Path

import pytest
from conftest import CORPORA, TINY

import charlm
from charlm.kinds.language import likelihood

KINDS = ["char", "word", "sentencepiece"]
KOREAN = (CORPORA / "korean.txt").read_text(encoding="utf-8").splitlines()
SPEECHES = [f"{who}:\n{verb} the {noun}\nnow" for who in "AB" for verb in ("take", "see") for noun in ("cat", "hat")]


@pytest.fixture(params=KINDS)
def korean(request, trained):
    return charlm.load(trained("korean", tokenizer=request.param, steps=60))


@pytest.fixture(scope="module", params=KINDS)
def play(request):
    texts = random.Random(0).choices(SPEECHES, k=200)
    return charlm.train(texts=texts, tokenizer=request.param, steps=60, **TINY)


def strings(alphabet, longest, joint=""):
    return [joint.join(each) for length in range(longest + 1) for each in itertools.product(alphabet, repeat=length)]


@pytest.mark.parametrize(("options", "joint"), [({}, ""), ({"tokenizer": "word", "pretokenized": True}, " ")])
@pytest.mark.parametrize("ngrams", [False, True])
def test_all_strings_sum_to_one(options, joint, ngrams):
    texts = random.Random(0).choices(strings("ab", 3, joint)[1:], k=300)
    model = charlm.train(texts=texts, steps=20, **options, **TINY | {"ngrams": ngrams})

    def mass(texts, **options):
        return sum(math.exp(score.log_prob - score.unknown_log_prob) for score in model.score(texts, **options))

    # "?" stands for whatever is unknown. A string either ends within five tokens, or has a sixth.
    short = strings("ab?", 5, joint)
    ended, longer = mass(short), mass(strings("ab?", 6, joint)[len(short) :], eos=False)
    assert ended > 0.5
    assert ended + longer == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_source_of_known_entropy(kind):
    """A word repeats the last but one with probability 0.9, which only a memory can predict."""
    draw = random.Random(1)

    def line():
        bits = [draw.randrange(2), draw.randrange(2)]
        while len(bits) < 8:
            bits.append(bits[-2] ^ (draw.random() < 0.1))
        changes = sum(bit != earlier for earlier, bit in zip(bits, bits[2:], strict=False))
        return " ".join("ab"[bit] for bit in bits), math.log(0.25 * 0.1**changes * 0.9 ** (6 - changes))

    # Held-out lines would be missing from training altogether, and this source has only 256.
    Path("valid.txt").write_text("\n".join(line()[0] for _ in range(1000)))
    settings = TINY | {"valid": "valid.txt", "batch_size": 32, "cell": "gru", "lr": 0.01, "dropout": 0, "ngrams": False}
    model = charlm.train(texts=[line()[0] for _ in range(8000)], tokenizer=kind, steps=300, **settings)
    texts, truths = zip(*(line() for _ in range(5000)), strict=True)
    entropy = 2 * math.log(2) - 6 * (0.1 * math.log(0.1) + 0.9 * math.log(0.9))
    assert -sum(truths) / len(texts) == pytest.approx(entropy, rel=0.03)
    assert 1 < sum(score.log_prob for score in model.score(texts)) / sum(truths) < 1.04


def test_a_score_does_not_depend_on_its_neighbours(korean, monkeypatch):
    texts = [*KOREAN[:40], "", "오", KOREAN[0], KOREAN[0][:5], KOREAN[0] + " 네", "Ω 😀", " ".join(KOREAN[:90])]
    alone = [korean.score(text).log_prob for text in texts]
    assert [score.log_prob for score in korean.score(texts)] == pytest.approx(alone, abs=1e-3)
    monkeypatch.setattr(likelihood, "_GROUP_ROWS", 7)
    monkeypatch.setattr(likelihood, "_BLOCK_TOKENS", 16)
    assert [score.log_prob for score in korean.score(texts[::-1], threads=2)] == pytest.approx(alone[::-1], abs=1e-3)


def test_perplexity_is_the_sum_of_the_scores(korean):
    texts = [*KOREAN[:200], "Ω unknown 😀"]
    Path("test.txt").write_text("\n\n".join(texts), encoding="utf-8")
    total, scores = korean.perplexity("test.txt"), korean.score(texts)
    for key in ("log_prob", "unknown_log_prob", "tokens", "characters", "unknown"):
        assert getattr(total, key) == pytest.approx(sum(getattr(score, key) for score in scores), rel=1e-6)
    assert (total.sequences, total.characters) == (len(texts), len("\n".join(texts)) + 1)
    assert total.perplexity == pytest.approx(math.exp(-(total.log_prob - total.unknown_log_prob) / total.tokens))
    assert total.bits_per_char == pytest.approx(-total.log_prob / math.log(2) / total.characters)


def test_the_first_token_and_the_ending_are_scored(korean):
    empty, single, open_ended = korean.score(""), korean.score("나", tokens=True), korean.score("나", eos=False)
    assert (empty.tokens, empty.characters, single.tokens, single.characters) == (1, 1, 2, 2)
    assert -math.inf < empty.log_prob < 0
    assert [step.token for step in single.steps] == ["나", "<EOS>"]
    assert single.log_prob == pytest.approx(sum(step.log_prob for step in single.steps))
    assert (open_ended.tokens, open_ended.characters) == (1, 1)
    assert open_ended.log_prob == pytest.approx(single.steps[0].log_prob)
    nothing = korean.score("", eos=False)
    assert (nothing.log_prob, nothing.perplexity, nothing.bits_per_char) == (0, None, None)


def test_gibberish_scores_below_real_text(korean):
    draw = random.Random(0)
    for real in KOREAN[:30]:
        syllables = "".join(chr(draw.randrange(0xAC00, 0xD7A4)) for _ in real)
        shuffled = "".join(draw.sample(real.replace(" ", "다"), len(real)))
        scores = [score.log_prob for score in korean.score([real, syllables, shuffled, "q" * len(real)])]
        assert scores[0] > max(scores[1:]), real


def test_unknown_words_pay_for_their_length(trained):
    model = charlm.load(trained("korean", tokenizer="word", steps=60))
    short, long = model.score(["가나다라", "가나다라" * 5], tokens=True)
    assert (short.unknown, long.unknown, short.steps[0].unknown) == (1, 1, True)
    assert long.unknown_log_prob < short.unknown_log_prob - 16 < -16
    assert long.perplexity == pytest.approx(short.perplexity)
    assert long.log_prob == pytest.approx(sum(step.log_prob for step in long.steps))


def test_a_paragraph_model_ends_a_line_in_either_way(play):
    by_eos = play.score("A:", unit="paragraph").log_prob
    by_break = sum(step.log_prob for step in play.score("A:\nsee", tokens=True).steps[: play.score("A:").tokens])
    assert by_break > by_eos
    assert play.score("A:").log_prob == pytest.approx(math.log(math.exp(by_eos) + math.exp(by_break)), abs=1e-4)


def test_carry_runs_unbroken_through_a_file(play, monkeypatch):
    Path("test.txt").write_text("\n\n".join(SPEECHES * 5))
    carried, separate = play.perplexity("test.txt"), play.perplexity("test.txt", carry=False)
    assert (carried.sequences, carried.tokens) == (40, separate.tokens)
    assert separate.log_prob == pytest.approx(sum(s.log_prob for s in play.score(SPEECHES * 5, unit="paragraph")))
    assert carried.log_prob != pytest.approx(separate.log_prob, abs=1e-2)
    monkeypatch.setattr("charlm.text.files._READ_BYTES", 50)
    monkeypatch.setattr(likelihood, "_BLOCK_TOKENS", 7)
    assert play.perplexity("test.txt").log_prob == pytest.approx(carried.log_prob, abs=1e-3)


def test_a_paragraph_model_measures_lines_as_it_scores_them(play):
    Path("test.txt").write_text("\n\n".join(SPEECHES))
    scores = play.score("\n".join(SPEECHES).split("\n"))
    total = play.perplexity("test.txt", unit="line", carry=False)
    assert total.log_prob == pytest.approx(sum(score.log_prob for score in scores))
