"""classify: Bayes' rule over the models, and characters that only some of them know."""

import json
import math
from pathlib import Path

import pytest
from conftest import TINY

import charlm
from charlm import classify

TOKENIZERS = ["char", "word", "sentencepiece"]


@pytest.fixture(scope="module", params=TOKENIZERS)
def models(request):
    """Two classes with the same words in opposite orders. Only the second has met a star."""
    words = ["north", "east", "south", "west"]
    turns = [(words * 2)[start : start + length] for start in range(4) for length in (3, 4)]
    texts = {
        "clockwise": [" ".join(turn) for turn in turns] * 10,
        "counter": ([" ".join(turn[::-1]) for turn in turns] + ["west ★", "★★★ ★"]) * 10,
    }
    return {
        label: charlm.train(texts=lines, tokenizer=request.param, steps=100, lr=0.01, cell="lstm", **TINY)
        for label, lines in texts.items()
    }


def test_probabilities_follow_bayes_rule(models):
    for result in classify(models, ["north east", "west south east", "west", ""]):
        likelihoods = {label: math.exp(model.score(result.text).log_prob) for label, model in models.items()}
        expected = {label: each / sum(likelihoods.values()) for label, each in likelihoods.items()}
        assert result.probs == pytest.approx(expected, abs=1e-4)
        assert result.label == (max(expected, key=expected.get) if result.text else None)


def test_a_character_that_one_model_knows_does_not_decide(models):
    text = "north east south west ★★★ ★"
    assert models["counter"].score(text).log_prob > models["clockwise"].score(text).log_prob
    assert classify(models, text).label == "clockwise"
    assert classify(models, "west south east north 🙂").label == "counter"
    assert max(classify(models, "★").probs.values()) < 0.75


@pytest.mark.parametrize("options", [{}, {"tokenizer": "word"}, {"tokenizer": "sentencepiece"}], ids=str)
def test_another_script_is_still_recognised(trained, options):
    results = classify([trained("names"), trained("korean", **options)], ["marianne", "오늘 날씨가 좋네요."])
    assert [result.label for result in results] == ["names", "korean"]


def test_the_command_labels_by_the_stem(cli, trained):
    flags = ["-m", trained("names"), "-m", trained("korean")]
    assert cli("classify", *flags, "anna", "고마워요").stdout == "names\tanna\nkorean\t고마워요\n"
    Path("rows.csv").write_bytes("id,text\n1,고마워요\n2,\n".encode())
    output = cli("classify", *flags, "-f", "rows.csv", "--column", "text", "--json").stdout
    first, second = map(json.loads, output.splitlines())
    assert (list(first), first["label"], second["text"]) == (["text", "label", "probs", "record"], "korean", "")
    assert sum(first["probs"].values()) == pytest.approx(1)


def test_two_distinct_labels_are_needed(trained):
    with pytest.raises(charlm.CharlmError, match="at least two"):
        classify([trained("names")], "a")
    with pytest.raises(charlm.CharlmError, match="label 'korean'"):
        classify([trained("korean"), trained("korean", tokenizer="word")], "a")
