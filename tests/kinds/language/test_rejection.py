"""--exclude, --unlike, --length and --no-repeat, and prompts that span paragraphs."""

import itertools
from pathlib import Path

import pytest
from rapidfuzz.distance import Levenshtein
from runs import FIXED, NAMES
from tiny_alphabet import distance, exact_distribution, noise, normalized, tiny_model

import charlm
from charlm import CharlmError

VERSES = [f"the {one}\nmet a {other}" for one, other in itertools.permutations(["cat", "hen", "fox", "owl", "pig"], 2)]


@pytest.fixture(scope="module")
def names(trained):
    return charlm.load(trained("names"))


def texts(samples):
    return [sample.text for sample in samples]


def test_what_is_not_excluded_keeps_its_odds():
    expected = normalized(
        {text: p for text, p in exact_distribution().items() if "ab" not in text and "cc" not in text}
    )
    drawn = texts(tiny_model().sample(3000, exclude=["AB", "cc"], exact=True, seed=1))
    assert not [text for text in drawn if "ab" in text or "cc" in text]
    assert distance(drawn, expected) < 1.5 * noise(expected, 3000)


@pytest.mark.parametrize("more", [{}, {"suffix": "a"}, {"temperature": 0}, {"length": 300}, {"novel": True}])
def test_exclude_and_unlike_combine_with_the_rest(names, more):
    Path("words.txt").write_bytes("\ufeffAN\r\n\r\n e \r\n".encode())
    count = 1 if "temperature" in more else 5
    drawn = texts(names.sample(count, exclude="words.txt", unlike=["mia"], seed=1, **more))
    assert len(drawn) == count and not [text for text in drawn if "an" in text or "e" in text]


@pytest.mark.parametrize("least", [2, 3])
def test_unlike_keeps_its_distance_from_the_file_and_between_samples(cli, trained, least):
    drawn = cli("sample", "-m", trained("names"), "-n", 100, "--unlike", NAMES, "--distance", least).stdout.split()
    pairs = [*itertools.combinations(drawn, 2), *itertools.product(drawn, NAMES.read_text("utf-8").split())]
    assert len(drawn) == 100 and min(itertools.starmap(Levenshtein.distance, pairs)) == least


def test_a_prompt_that_is_excluded_is_refused(names):
    with pytest.raises(CharlmError, match="--prompt holds 'an'"):
        names.sample(prompt="Anna", exclude=["an"])


def test_no_stretch_comes_twice_where_greedy_text_would_loop(names):
    looping, free = (
        names.sample(temperature=0, length=300, exact=True, **more)[0].text for more in ({}, {"no_repeat": 6})
    )
    for text, repeats in ((looping, True), (free, False)):
        stretches = [text[start : start + 6] for start in range(len(text) - 5)]
        assert len(text) >= 300 and (len(set(stretches)) < len(stretches)) == repeats


@pytest.fixture(scope="module")
def verses():
    return charlm.train(texts=VERSES * 3, unit="paragraph", **FIXED | {"steps": 300, "dropout": 0})


def test_a_passage_is_the_prompt_once_and_then_whole_paragraphs(verses):
    (text,) = texts(verses.sample(prompt="the hen", length=200, temperature=0.3, seed=1))
    assert text.startswith("the hen\nmet a") and len(text) >= 207
    assert all(paragraph.startswith("the ") and paragraph.count("\n") == 1 for paragraph in text.split("\n\n"))


def test_an_empty_line_in_a_prompt_ends_a_paragraph(verses):
    assert verses.next(VERSES[0] + "\n\n", k=1)[0].token == "t"
    assert verses.next(VERSES[0] + "\n\nthe owl\n", k=1)[0].token == "m"
    assert verses.sample(prompt=VERSES[0] + "\n\n", temperature=0)[0].text.startswith(VERSES[0] + "\n\nthe ")


def test_a_model_remembers_unwrap():
    charlm.train(texts=VERSES, unwrap=True, output="m", **FIXED | {"steps": 100})
    model = charlm.load("m")
    assert model.score(VERSES[0]).log_prob == model.score("the cat met a hen").log_prob > -15
    assert model.next("the cat\nme") == model.next("the cat me")
