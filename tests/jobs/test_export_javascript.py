"""Exported modules under Node, against the model that they came from."""

import math
import os
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from conftest import CORPORA, TINY
from in_node import FRAGMENTS, assert_calls_match, assert_same, camel_cased, in_node, needs_node, odd_texts
from random_models import random_model

import charlm
from charlm.jobs.exporting import javascript
from charlm.jobs.exporting.patterns import strip_pattern
from charlm.kinds.language.token_healing import Prompt
from charlm.layers import CELLS

pytestmark = needs_node

NAMES = (CORPORA / "names.txt").read_text(encoding="utf-8").split("\n")[:-1]
KOREAN = (CORPORA / "korean.txt").read_text(encoding="utf-8").split("\n")[:-1]
ODD_TEXTS = ["", " a  b ", "é😀\ufffd", "e\u0301\r\nb\t", "x\u2581y", "don't, 3.5 — <unk> नमस्ते"]
ONE_TOKEN = {"prompt": "ab", "maxLength": 1, "exact": True, "seed": 1}


def assert_scores_match(model, texts, **options):
    expression = "texts.map((text) => score(text, options))" if options else "texts.map(score)"
    scores = in_node(model, expression, texts=texts, options=options)
    np.testing.assert_allclose(scores, [each.log_prob for each in model.score(texts, **options)], rtol=0, atol=1e-3)


def assert_drawn_at(drawn, probs):
    counts = Counter(drawn)
    for text, prob in probs.items():
        assert abs(counts[text] - prob * len(drawn)) <= 4.5 * math.sqrt(prob * (1 - prob) * len(drawn)), text


SHAPES = [
    {},
    {"tied": True, "index": 3000, "recent": 12, "carry": True},
    {"layers": 3, "index": 5, "mixed": 0},
    {"recent": 600},
    {"orders": (2, 5), "recall": (1, 3)},
    {"tied": True, "index": 900, "recall": (2,)},
]


@pytest.mark.parametrize(("cell", "shape"), list(zip(CELLS, SHAPES, strict=True)))
def test_every_cell_and_table_scores_as_charlm_does(cell, shape, monkeypatch):
    monkeypatch.setattr(javascript, "_MOST_SORTED_ON_LOAD", 1000)  # so that one index comes sorted
    assert_scores_match(random_model(cell, **shape), ["abc가abcaa가" * 7, "ccb가ba" + "a" * 500 + "bca", *ODD_TEXTS])


def test_labels_condition_scores_and_are_drawn_at_their_shares():
    model = random_model("gru", index=300, labels=["</script>", "1"], output_bias=[0, -30, 0, 0, 0, 0])
    assert_calls_match(model, "classify", ["", "abc", "zz", "__label__1 cab"], {}, {"min_prob": 0.8})
    for options in ({}, {"label": "</script>"}):
        assert_scores_match(model, ["", "abcab"], **options)
        probs = {each.token: each.prob for each in model.next("ab", k=0, **options) if each.token != "<UNK>"}
        labels, drawn = in_node(model, "[labels, sample(3000, options)]", options=options | ONE_TOKEN)
        assert labels == ["</script>", "1"]
        shares = {token: prob / sum(probs.values()) for token, prob in probs.items()}
        assert_drawn_at([text[2:] or "<EOS>" for text in drawn], shares)


@pytest.mark.parametrize("tokenizer", ["word", "sentencepiece"])
def test_words_and_pieces_score_and_finish_a_prompt(trained, tokenizer):
    model = charlm.load(trained("korean", tokenizer=tokenizer))
    assert_scores_match(model, KOREAN[:40] + ODD_TEXTS)
    first, second = KOREAN[0].split()[:2]
    prompts = ["", first, f"{first} ", f"{first} {second[0]}", "qqq"]
    drawn = in_node(model, "prompts.map((prompt) => sample(20, { prompt, maxLength: 12, seed: 1 }))", prompts=prompts)
    for prompt, texts in zip(prompts, drawn, strict=True):
        assert all(text.startswith(prompt) and len(text) <= len(prompt) + 12 for text in texts)
        assert len(set(texts)) > 1
        assert not any("<UNK>" in text for text in texts)
        assert sum("  " in text[: len(prompt) + 1] for text in texts) < 4


@pytest.mark.parametrize(
    "options",
    [
        {"tokenizer": "char", "unwrap": True},
        {"tokenizer": "word", "strip": r"^go\b|\d\.\d"},
        {"tokenizer": "word", "pretokenized": True},
        {"tokenizer": "sentencepiece"},
    ],
    ids=str,
)
def test_odd_text_scores_as_in_python(options):
    corpus = odd_texts(1, 300, [each for each in FRAGMENTS if each not in "😀?\0"])
    model = charlm.train(texts=corpus, steps=5, lr=0.1, **TINY | options)
    texts = [*odd_texts(2, 200), "Yes... go.", "instrument's", *("." * n for n in (*range(20), 200, 201)), "s" * 201]
    texts += odd_texts(4, 60, ["go", "Go", "GO", "s", "3", "-", "-\n", "-\n ", "\u00ad\n", " "])
    assert_scores_match(model, texts)

    prompts = ["", *odd_texts(6, 25), *(text[:-2] for text in corpus[:10])]
    found = in_node(model, "prompts.map((text) => [next(text, { k: 4 }), unknown(text)])", prompts=prompts)
    for prompt, (predictions, unknown) in zip(prompts, found, strict=True):
        assert_same(predictions, [each.as_json() for each in model.next(prompt, k=4)], prompt)
        assert unknown == list(dict.fromkeys(Prompt(model.runtime, prompt).unknown))


@pytest.mark.parametrize("tokenizer", ["char", "word", "sentencepiece"])
def test_greedy_text_and_completions_are_those_of_python(trained, tokenizer):
    """At temperature 0 the repetition penalty is not random, so it has to make the same choices."""
    model = charlm.load(trained("korean", tokenizer=tokenizer, ngrams=True, recall=True))
    prompts = ["", KOREAN[3], f"{KOREAN[4]}\n", *(line[:size] for size, line in enumerate(KOREAN[:5], 1))]
    cases = [{"prompt": text, **options} for options in ({}, {"max_copy": 8}) for text in prompts]
    cases += [{"prompt": text, "length": 300} for text in prompts[::3]]
    found = in_node(model, "cases.map((own) => sample(1, { ...own, temperature: 0 }))", cases=camel_cased(cases))
    assert found == [[each.text for each in model.sample(temperature=0, **options)] for options in cases]
    assert_calls_match(model, "complete", [*prompts, "ㅇ", "그 ㄱ"], {}, {"composing": True, "k": 2})
    assert_calls_match(model, "complete", prompts[4:6], {"to": "end", "k": 1})


def test_a_cold_passage_loops_only_if_it_is_exact_and_streams_as_it_is_sampled(trained):
    passage = {"temperature": 0.05, "length": 400, "seed": 1, "prompt": KOREAN[0]}
    exact, guarded, pieces = in_node(
        trained("korean", tokenizer="sentencepiece"),
        "[sample(2, { ...passage, exact: true }), sample(2, passage), [...stream(2, passage)]]",
        with_corpus=False,
        passage=passage,
    )
    distinct = [len({text[at : at + 12] for at in range(len(text))}) / len(text) for text in exact + guarded]
    assert max(distinct[:2]) < 0.7 < min(distinct[2:])
    assert "".join(piece["text"] + "\0" * piece["done"] for piece in pieces) == "\0".join([*guarded, ""])
    assert len(pieces) > 20


PATTERNS = [
    r"^\d+[./]\d{1,2},? - ",
    r"(?i)\b(?P<word>go|YES)\b.{,3}?$",
    r"\w+'\w|\W{3,}|\Bs",
    r"(?s)<.*?>|[^\S\n]\Z|\A\S",
    r"[]\-^!]+|\N{EM DASH}|\x00|\u00a0|\U0001F600|{|,}",
    r"(?<=e)\s*?|(?=t)?t(?!h)",
    r"(?a)\w\s|(?<![.])\.",
]


def test_a_pattern_strips_in_javascript_what_it_does_in_python():
    texts = odd_texts(5, 300, [*FRAGMENTS, "٣/١٢, - ", "1.2 - ", "{", "]", ",}"])
    cut = "(pattern) => texts.map((text) => text.replace(new RegExp(pattern, 'gu'), ''))"
    found = in_node(
        random_model("rnn"), f"patterns.map({cut})", patterns=list(map(strip_pattern, PATTERNS)), texts=texts
    )
    for pattern, rests in zip(PATTERNS, found, strict=True):
        assert rests == [re.sub(pattern, "", text, flags=re.MULTILINE) for text in texts] != texts, pattern


@pytest.mark.parametrize("pattern", [r"(a)\1", "a++", "(?>a)", "(?i:a)", "(?x) a", "(a)?(?(1)b)"])
def test_a_pattern_that_javascript_would_read_differently_is_refused(pattern):
    with pytest.raises(charlm.CharlmError, match="--strip"):
        strip_pattern(pattern)


@pytest.mark.parametrize("name", ["1/word", "1/sentencepiece", "2/labelled", "2/sentencepiece"])
def test_older_files_score_odd_text_as_in_python(name):
    assert_scores_match(charlm.load(CORPORA.parent / "tests" / "formats" / f"{name}.safetensors"), odd_texts(3, 60))


def test_a_default_export_scores_as_the_model_alone(trained):
    path = trained("names", recall=True, ngrams=True)
    alone = charlm.load(shutil.copy(path, "alone.safetensors"))
    scores = in_node(path, "texts.map((text) => score(text))", with_corpus=False, texts=NAMES[:20])
    assert scores == pytest.approx([each.log_prob for each in alone.score(NAMES[:20])], abs=1e-3)
    assert scores != pytest.approx([each.log_prob for each in charlm.load(path).score(NAMES[:20])], abs=1e-3)


@pytest.mark.parametrize(
    ("options", "kept"), [({"temperature": 0.6}, 5), ({"topK": 2}, 2), ({"topP": 0.7, "temperature": 1.5}, None)]
)
def test_draws_follow_the_shaped_distribution(options, kept):
    model = random_model("gru", index=300)
    probs = {each.token: each.prob for each in model.next("ab", k=0) if each.token != "<UNK>"}
    shaped = np.array(list(probs.values())) ** (1 / options.get("temperature", 1))
    shaped[kept or 1 + np.searchsorted(shaped.cumsum() / shaped.sum(), options.get("topP")) :] = 0
    drawn = in_node(model, "sample(3000, { ...options, ...oneToken })", options=options, oneToken=ONE_TOKEN)
    assert_drawn_at([text[2:] or "<EOS>" for text in drawn], dict(zip(probs, shaped / shaped.sum(), strict=True)))


def test_a_seed_repeats_its_samples():
    first, again, other, fresh = in_node(
        random_model("lstm"), "[0, 0, 2 ** 40, null].map((seed) => sample(20, { seed }))"
    )
    assert first == again
    assert len({str(first), str(other), str(fresh)}) == 3


@pytest.mark.filterwarnings("ignore:Keep .* private")
@pytest.mark.parametrize("with_corpus", [False, True])
def test_novel_leaves_out_the_corpus_and_exclude_its_list(with_corpus):
    corpus = ["ab", "ba", "a", "가b", "ab" * 100]
    model = charlm.train(texts=corpus * 10, unit="line", steps=30, **TINY)
    free, novel, without, hopeless, long_copy = in_node(
        model,
        """[{}, { novel: true }, { exclude: ["BA", " ", "가"] }, { exclude: ["a"], prompt: "a" }]
            .map((options) => sample(60, { ...options, maxLength: 6, temperature: 1.5, seed: 1 }))
            .concat([sample(1, { prompt: "ab".repeat(99) + "a", maxLength: 1, temperature: 0, novel: true })])""",
        with_corpus,
    )
    assert set(free) & set(corpus)
    assert len(set(novel) - {*corpus, ""}) == 60
    assert any("ba" in text for text in free)
    assert len(without) == 60
    assert not any("ba" in text or "가" in text for text in without)
    assert hopeless == long_copy == []


def test_bad_options_are_named():
    cases = [{"top_k": 2}, {"temperature": -1}, {"label": "elves"}, {"exclude": "a"}, {"novel": True}, {"topP": 0}]
    cases += [{"maxCopy": 5}, {"length": 1.5}]
    messages = in_node(
        random_model("rnn"),
        "cases.map((options) => refusal(() => sample(1, options)))",
        cases=cases,
    )
    for (name,), message in zip(cases, messages, strict=True):
        assert name in message


def test_the_export_of_a_model_that_learnt_its_corpus_by_heart_is_private(cli, trained):
    charlm.train(texts=["my secret", "another"], steps=2, output="tiny.safetensors", **TINY)
    assert "Keep tiny.js private" in cli("export", "-m", "tiny.safetensors", "-o", "tiny.js").stderr
    assert "private" not in cli("export", "-m", trained("names"), "-o", "names.js").stderr
    assert Path("tiny.js").stat().st_mode & 0o077 == 0 or os.name == "nt"


def test_the_page_of_the_starter_names_is_under_450_kb():
    charlm.export(charlm.train(CORPORA / "names.txt", steps=1, threads=1), "names.html")
    assert Path("names.html").stat().st_size < 450_000


def test_the_command_goes_by_the_suffix(cli):
    random_model("gru").save("model.safetensors")
    export = ["export", "-m", "model.safetensors", "-o"]
    assert cli(*export, "names.js").stdout == "names.js\n"
    assert "export declare function sample" in Path("names.d.ts").read_text()
    Path("names.js").unlink()
    assert "names.d.ts exists" in cli(*export, "names.js", status=1).stderr
    assert not Path("names.js").exists()
    assert "ONNX" in cli(*export, "names.bin").stderr
