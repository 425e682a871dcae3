"""rerank: the choice, the word error rates and the fitted weights."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from conftest import TINY

import charlm
from charlm import rerank
from charlm.jobs.reranking import Hypotheses, fit_weights

SENTENCES = (Path(__file__).parents[2] / "corpora" / "korean.txt").read_text("utf-8").splitlines()


def noisy_lists(sentences, seed):
    """Each sentence among copies with a word dropped or misspelt, under scores that know little."""
    generator = np.random.default_rng(seed)
    lists = []
    for number, sentence in enumerate(sentences):
        words = sentence.split()
        texts = [" ".join(words[1:]), sentence, *(sentence.replace(word, word[::-1], 1) for word in words[:3])]
        hypotheses = [{"text": text, "score": generator.normal(0.5 * (text == sentence))} for text in texts]
        lists.append({"id": number, "ref": sentence, "hyps": hypotheses})
    return lists


def json_lines(lists):
    return "".join(json.dumps(each) + "\n" for each in lists)


@pytest.mark.parametrize("options", [{}, {"tokenizer": "word"}, {"tokenizer": "sentencepiece"}], ids=str)
def test_the_choice_maximises_the_weighted_sum(trained, options):
    model, lists = charlm.load(trained("korean", **options)), noisy_lists(SENTENCES[::40], 0)

    def total(hypothesis):
        return (
            hypothesis["score"] + 0.3 * model.score(hypothesis["text"]).log_prob + 2.5 * len(hypothesis["text"].split())
        )

    choices = rerank(model, lists, weight=0.3, length_bonus=2.5).choices
    assert [(each.id, each.text) for each in choices] == [
        (each["id"], max(each["hyps"], key=total)["text"]) for each in lists
    ]


def test_word_error_rates_are_over_all_reference_words(trained):
    lists = [
        {"id": "a", "ref": "a b c d", "hyps": [{"text": "a b c d e", "score": -2}, {"text": "a x", "score": -1}]},
        {"id": "b", "ref": "e", "hyps": [{"text": "", "score": 0}, {"text": "e", "score": -1}]},
        {"id": "c", "hyps": [{"text": "no reference"}]},
    ]
    result = rerank(trained("names"), lists, weight=0, length_bonus=10)
    assert (result.wer_before, result.wer_after) == pytest.approx((100 * 4 / 5, 100 * 1 / 5))
    assert rerank(trained("names"), lists[2:]).wer_after is None


@pytest.mark.parametrize("scale", [1, 1000])
def test_tuning_finds_known_weights_in_any_unit(scale):
    generator = np.random.default_rng(0)
    words = generator.integers(8, 12, 10_000)
    scores, log_probs = generator.normal(0, 2, 10_000), generator.normal(-6 * words, 5)
    truth = (scores + 0.4 * log_probs + 1.5 * words + generator.normal(0, 1, 10_000)).reshape(-1, 5)
    errors = (truth < truth.max(axis=1, keepdims=True)).ravel().astype(int)
    weights = fit_weights(Hypotheses(scale * scores, log_probs, words, np.full(2000, 5)), errors)
    assert weights == pytest.approx((0.4 * scale, 1.5 * scale), rel=0.25)


def test_the_command_tunes_lowers_the_error_rate_and_prints_weights_that_repeat_it(cli, trained):
    model, test = trained("korean"), json_lines(noisy_lists(SENTENCES[1::10], 1))
    Path("dev.jsonl").write_text(json_lines(noisy_lists(SENTENCES[::10], 2)))
    tuned = cli("rerank", "-", "-m", model, "--tune", "dev.jsonl", "--json", stdin=test)
    before, after = map(float, re.search(r"on stdin: (\S+)% before, (\S+)% after", tuned.stderr).groups())
    assert after < before / 2
    again = cli("rerank", "-", "-m", model, *re.search("Tuned: (.*)", tuned.stderr)[1].split(), stdin=test)
    choices = [json.loads(line) for line in tuned.stdout.splitlines()]
    assert again.stdout == "".join("{id}\t{text}\n".format(**choice) for choice in choices)
    assert list(choices[0]) == ["id", "text"]


@pytest.mark.parametrize(
    ("tokenizer", "model_case"),
    [
        ("char", str.lower),
        ("char", str.capitalize),
        ("word", str.upper),
        ("word", str.capitalize),
        ("sentencepiece", str.upper),
    ],
)
def test_hypotheses_are_scored_in_the_models_letter_case(tokenizer, model_case):
    sentences = [f"{who} can {verb} the {what}" for who in ("we", "you") for verb in ("see", "hear") for what in "ab"]
    model = charlm.train(
        texts=list(map(model_case, sentences)), unit="line", tokenizer=tokenizer, steps=20, lr=0.03, **TINY
    )
    texts = ["we see can the a", "we the see can a", "we can see the a"]
    for case in (str.lower, str.upper, str.title):
        if (case, model_case) != (str.title, str.capitalize):
            lists = [{"id": 1, "hyps": [{"text": case(text)} for text in texts]}]
            assert rerank(model, lists).choices[0].text == case(texts[2])


def test_without_scores_the_model_alone_chooses(trained):
    lists = [{"id": "a", "hyps": [{"text": "xqzt"}, {"text": "anna"}]}]
    assert rerank(trained("names"), lists).choices[0].text == "anna"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"id": "b", "hyps": [', "not JSON"),
        ('{"hyps": [{"text": "a"}]}', '"id" must be'),
        ('{"id": "b", "hyps": []}', '"hyps" must list'),
        ('{"id": "b", "hyps": ["a"]}', 'each hypothesis needs a "text"'),
        ('{"id": "b", "hyps": [{"text": "a", "score": NaN}]}', '"score" must be a finite number'),
        ('{"id": "b", "hyps": [{"text": "a", "score": 1}, {"text": "b"}]}', '"score" must be'),
    ],
)
def test_a_bad_list_is_refused_by_its_line(trained, line, message):
    Path("lists.jsonl").write_text('{"id": "a", "hyps": [{"text": "a"}]}\n\n' + line)
    with pytest.raises(charlm.CharlmError, match=re.escape(f"lists.jsonl, line 3: {message}")):
        rerank(trained("names"), "lists.jsonl")


def test_tuning_needs_references_and_no_given_weight(trained):
    lists = [{"id": "a", "hyps": [{"text": "a"}]}]
    with pytest.raises(charlm.CharlmError, match='no "ref"'):
        rerank(trained("names"), lists, tune=lists)
    with pytest.raises(charlm.CharlmError, match="--tune fits --weight"):
        rerank(trained("names"), lists, tune=lists, weight=1)
