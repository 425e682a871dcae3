"""Scoring step by step, by itself and behind KenLM's interface."""

import copy
import json
import math
import pickle
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from random_models import random_model

import charlm
from charlm import CharlmError, kenlm
from charlm.kinds.language.network import Stream

SENTENCE = "오늘은 날씨가 정말 zzyzx 좋네요."
WORDS = re.findall(r" ?\S+", SENTENCE)
every_tokenizer = pytest.mark.parametrize("tokenizer", ["char", "word", "sentencepiece"])


@pytest.fixture
def file(trained, tokenizer):
    return trained("korean", tokenizer=tokenizer, recall=True, ngrams=True)


def stepped(model, pieces, **conditions):
    state, total = model.start(**conditions), 0.0
    for piece in pieces:
        log_prob, state = model.advance(state, piece)
        total += log_prob
    return total + model.finish(state)


@every_tokenizer
@pytest.mark.parametrize("conditions", [{}, {"context": "그런데 "}, {"bos": False}])
def test_the_steps_add_up_to_the_score(file, conditions):
    model = charlm.load(file)
    assert stepped(model, WORDS, **conditions) == pytest.approx(model.score(SENTENCE, **conditions).log_prob, abs=1e-3)


@pytest.mark.parametrize("label", [None, "x"])
def test_context_gives_the_conditional_probability(label):
    model = random_model("lstm", index=300, recent=8, labels="xy")
    whole, context = model.score("ab가c", label=label), model.score("ab", eos=False, label=label)
    assert model.score("가c", context="ab", label=label).log_prob == pytest.approx(
        whole.log_prob - context.log_prob, abs=1e-4
    )
    assert stepped(model, "ab가c", label=label) == pytest.approx(whole.log_prob, abs=1e-4)


def test_the_neutral_start_is_a_distribution_of_its_own():
    model = random_model("gru", output_bias=[0, -30, 0, 0, 0, 0])
    firsts = [model.score(text, bos=False, eos=not text).log_prob for text in ("", *"abc가")]
    assert np.exp(firsts).sum() == pytest.approx(1, abs=1e-4)
    assert abs(firsts[1] - model.score("a", eos=False).log_prob) > 0.01


@every_tokenizer
def test_states_never_change_and_advance_in_batches(file):
    model = charlm.load(file)
    _, state = model.advance(model.start(), WORDS[0])
    log_probs, states = model.advance(state, WORDS[1:])
    alone = [model.advance(pickle.loads(pickle.dumps(state)), word) for word in WORDS[1:]]
    assert log_probs == pytest.approx([log_prob for log_prob, _ in alone], abs=1e-4)
    assert states == [each for _, each in alone] and len({state, *states, *states}) == len(WORDS)
    assert model.finish(states) == pytest.approx([model.finish(each) for each in states], abs=1e-4)
    with pytest.raises(CharlmError, match="another model"):
        random_model("gru").advance(state, "a")


def test_a_state_is_read_once_however_long_its_past_and_however_many_words_follow(trained, monkeypatch):
    model, steps, step = charlm.load(trained("korean", tokenizer="word", recall=True, ngrams=True)), [], Stream.step
    _, state = model.advance(model.start(context="오늘은 " * 200), "날씨가")
    monkeypatch.setattr(Stream, "step", lambda self, token: steps.append(token) or step(self, token))
    assert len({model.advance(state, word)[0] for word in (" 정말", " 너무", " 오늘")}) == 3
    assert len(steps) == 1


def test_the_command_takes_a_context(cli, trained):
    path = trained("names")
    for flags, options in ((["--context", "mar"], {"context": "mar"}), (["--no-bos"], {"bos": False})):
        printed = json.loads(cli("score", "-m", path, "ia", "--json", *flags).stdout)
        assert printed["log_prob"] == pytest.approx(charlm.load(path).score("ia", **options).log_prob)


@every_tokenizer
def test_kenlm_gives_the_same_numbers_in_base_ten(file):
    model, own = kenlm.Model(file), charlm.load(file)
    for bos, eos in ((True, True), (True, False), (False, True)):
        total = own.score(SENTENCE, bos=bos, eos=eos).log_prob / math.log(10)
        assert model.score(f" {SENTENCE}\t".encode(), bos, eos) == pytest.approx(total)
        rows = list(model.full_scores(SENTENCE, bos, eos))
        assert sum(row[0] for row in rows) == pytest.approx(total, abs=1e-3)
        assert [oov for _, _, oov in rows] == [word == " zzyzx" for word in WORDS] + [False] * eos
    assert model.perplexity(SENTENCE) == pytest.approx(10 ** (-model.score(SENTENCE) / (len(WORDS) + 1)))
    assert "오늘은" in model and "zzyzx" not in model and model.order > 1


@every_tokenizer
def test_kenlm_keeps_a_no_break_space_inside_its_word_and_takes_a_config(file):
    config = kenlm.Config()
    assert (config.show_progress, config.arpa_complain) == (True, kenlm.ARPALoadComplain.ALL)
    config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE
    model, sentence = kenlm.Model(file, config), "오늘은\u00a0정말 \u3000날씨가"
    rows = list(model.full_scores(sentence))
    assert len(rows) == 3
    assert sum(row[0] for row in rows) == pytest.approx(model.score(sentence), abs=1e-3)
    assert model.perplexity(sentence) == pytest.approx(10 ** (-model.score(sentence) / 3))


@every_tokenizer
def test_kenlm_states_hash_compare_and_copy(file):
    model, start, first, second = kenlm.Model(file), kenlm.State(), kenlm.State(), kenlm.State()
    model.BeginSentenceWrite(start)
    assert model.BaseScore(start, "오늘은", first) == model.BaseFullScore(start, "오늘은", second).log_prob
    kept = copy.copy(first)
    assert first == second != start and len({first, second, start}) == 2
    model.NullContextWrite(first)
    assert kept == second != first
    assert model.BaseScore(first, "정말", second) == pytest.approx(model.score("정말", bos=False, eos=False), abs=1e-4)
    with pytest.raises(OSError, match="Cannot read"):
        kenlm.Model("missing.arpa")


def test_the_docs_examples_run(capsys):
    if not find_spec("pyctcdecode"):
        pytest.skip("could not import pyctcdecode")
    texts = ["i can see the sea", "we sail on the sea", "i can see you", "we can hear you"]
    charlm.train(texts=texts, tokenizer="word", steps=100, seed=1, threads=1, output="words.safetensors")
    page = (Path(__file__).parents[3] / "docs" / "decoding.md").read_text("utf-8")
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, {})
    assert capsys.readouterr().out.endswith("i can sea\ni can see\n")
