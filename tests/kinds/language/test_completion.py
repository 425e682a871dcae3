"""`complete`, against the enumeration of every short text."""

import itertools
import json
import math
import re
import unicodedata
from collections import Counter
from dataclasses import replace

import pytest

import charlm
from charlm.kinds.language.completion import keystrokes
from charlm.text.tokenizers.char import CharTokenizer
from tests.random_models import random_model
from tests.tiny_alphabet import exact_distribution, tiny_model


def model_of(letters, **options):
    return charlm.LanguageModel(replace(random_model("gru", **options).stored, tokenizer=CharTokenizer(letters)))


def continuations(model, typed, letters, longest, **options):
    """The probability, given `typed`, that each string comes next. A last "$" is the end of the text."""
    added = ["".join(each) for size in range(longest + 1) for each in itertools.product(letters, repeat=size)]
    log_probs, states = model.advance(model.start(typed, **options), added)
    probs = {text: math.exp(log_prob) for text, log_prob in zip(added, log_probs, strict=True)}
    ends = zip(added, model.finish(states), strict=True)
    return probs | {text + "$": probs[text] * math.exp(end) for text, end in ends}


def assert_likeliest(result, expected, k, rel=1e-4):
    assert [each.text for each in result.completions] == [text for text, _ in expected.most_common(k)]
    assert [each.prob for each in result.completions] == pytest.approx([p for _, p in expected.most_common(k)], rel=rel)


@pytest.mark.parametrize(
    ("typed", "options", "label"),
    [
        ("", {}, None),
        ("a'", {}, None),
        ("b", {"index": 300, "recent": 16, "labels": "xy"}, None),
        ("a.b", {"labels": "xy"}, "y"),
    ],
)
def test_a_word_has_the_probability_of_its_letters_and_a_boundary(typed, options, label):
    model, expected = model_of("ab'.", **options), Counter()
    start = typed.rpartition(".")[2]
    for added, prob in continuations(model, typed, "ab'.", 5, label=label).items():
        word = re.fullmatch(r"(\w+(?:'\w+)*)(?:'?[.$]|'')", start + added)
        if word and word[1].startswith(start):
            expected[word[1]] += prob
    assert_likeliest(model.complete(typed, label=label), expected, 3)


@pytest.mark.parametrize("tokenizer", ["char", "word"])
def test_a_line_has_its_share_of_the_lines_that_start_as_typed(tokenizer):
    typed = "ab" if tokenizer == "char" else "ox go"
    lines = Counter({text: prob for text, prob in exact_distribution(tokenizer).items() if text.startswith(typed)})
    expected = Counter({text: prob / lines.total() for text, prob in lines.items()})
    assert_likeliest(tiny_model(tokenizer).complete(typed, k=5, to="end"), expected, 5, rel=0.03)


@pytest.mark.parametrize(("typed", "words"), [("ox g", 2), ("ox go", 2), ("ox goo", 1), ("ox ", 3)])
def test_a_word_model_finishes_a_part_of_a_word(typed, words):
    expected = Counter()
    for text, prob in exact_distribution("word").items():
        if text.startswith(typed):
            expected[text.split()[1]] += prob
    expected = Counter({word: prob / expected.total() for word, prob in expected.items()})
    assert len(expected) == words
    assert_likeliest(tiny_model("word").complete(typed), expected, 3, rel=0.03)


def test_a_word_model_does_not_offer_an_unknown_word():
    assert tiny_model("word").complete("ox z").completions == []


@pytest.mark.parametrize("tokenizer", ["char", "word", "sentencepiece"])
def test_the_probabilities_are_the_frequencies_in_samples(trained, tokenizer):
    model = charlm.load(trained("korean", tokenizer=tokenizer))
    samples = model.sample(2000, prompt="저는 오", max_length=12, seed=1, threads=1)
    seen = Counter(re.match(r"\w+", sample.text[3:])[0] for sample in samples)
    completions = model.complete("저는 오").completions
    assert completions
    for each in completions:
        assert seen[each.text] / 2000 == pytest.approx(each.prob, abs=0.04)


def test_keystrokes_follow_the_names_of_the_jamo():
    vowels = {"WA": "O-A", "WAE": "O-AE", "OE": "O-I", "WEO": "U-EO", "WE": "U-E", "WI": "U-I", "YI": "EU-I"}
    for syllable in map(chr, range(0xAC00, 0xD7A4, 5)):
        names = [unicodedata.name(jamo).split()[-1] for jamo in unicodedata.normalize("NFD", syllable)]
        keys = "-".join(vowels.get(name, name) for name in names).split("-")
        assert keystrokes(syllable) == "".join(unicodedata.lookup(f"HANGUL LETTER {key}") for key in keys)


@pytest.mark.parametrize(
    ("last", "composing", "starts"),
    [("ㄱ", False, ["가", "간"]), ("간", False, ["간"]), ("간", True, ["간", "가나"]), ("가", True, ["가", "간"])],
)
def test_a_half_typed_syllable_stands_for_all_that_it_can_become(last, composing, starts):
    model = model_of("가간나.")
    probs = continuations(model, "나", "가간나.", 4)
    total = sum(probs[start] for start in starts)
    expected = Counter()
    for added, prob in probs.items():
        if added.startswith(tuple(starts)) and re.fullmatch(r"\w+[.$]", added):
            expected["나" + added[:-1]] += prob / total
    assert_likeliest(model.complete("나" + last, composing=composing), expected, 3)


def test_a_word_may_come_a_space_after_punctuation():
    model = model_of("ab, ")
    probs, best = continuations(model, "a,", "ab, ", 4), model.complete("a,").completions[0]
    ways = [probs[space + best.text + end] for space in ("", " ") for end in ", "]
    ways += [math.exp(model.score(space + best.text, context="a,").log_prob) for space in ("", " ")]
    assert best.prob == pytest.approx(sum(ways), rel=1e-4)


def test_the_command_keeps_a_last_space_and_gives_a_line_for_each_text(cli, trained, tmp_path):
    model, texts = trained("korean"), ["저는 ", "저는", ""]
    results = charlm.load(model).complete(texts, k=2)
    assert results[0].completions != results[1].completions
    lines = "".join("\t".join(each.text for each in result.completions) + "\n" for result in results)
    (tmp_path / "typed.csv").write_text('id,typed\n1,"저는 "\n2,저는\n3,\n', encoding="utf-8")
    assert cli("complete", "-m", model, "-k", 2, *texts).stdout == lines
    assert cli("complete", "-m", model, "-k", 2, stdin="저는 \r\n저는\n\n").stdout == lines
    table = cli("complete", "-m", model, "-k", 2, "-f", "typed.csv", "--column", "typed", "--json").stdout
    expected = [result.as_json() | {"record": {"id": str(number)}} for number, result in enumerate(results, 1)]
    assert list(map(json.loads, table.splitlines())) == expected
    assert "no labels" in cli("complete", "-m", model, "--label", "x", status=2).stderr
