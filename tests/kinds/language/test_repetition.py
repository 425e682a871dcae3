"""The repetition penalty, --exact, --max-copy, `longest_copy`, and continuing a prompt."""

import difflib
import functools
import json
import pickle
import random
import re
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from random_models import random_model
from runs import NAMES
from tiny_alphabet import distance, exact_distribution, noise, normalized, tiny_model

import charlm
from benchmarks.samples import copied, repeated
from charlm.cli import console
from charlm.kinds.language import bases
from charlm.kinds.language.copying import SuffixArray, copy_finder
from charlm.kinds.language.network import Stream
from charlm.layers.counts_reference import MATCH_LIMIT, sorted_places

FORMATS = Path(__file__).parents[2] / "formats"
TOKENIZERS = ["char", "word", "sentencepiece"]
SMALL = {"hidden": 32, "embedding": 16, "batch_size": 16, "bptt": 32, "seed": 1, "threads": 1, "steps": 100}
WORDS = NAMES.read_text("utf-8").split()[::60][:60]


def _prose():
    """Each word has one likely follower and several others, so cold text loops and copies."""
    chance, lines = random.Random(0), []
    for _ in range(150):
        line = [chance.randrange(len(WORDS))]
        while len(line) < 12:
            line.append((7 * line[-1] + chance.choices(range(6), [5, 1, 1, 1, 1, 1])[0]) % len(WORDS))
        lines.append(" ".join(WORDS[word] for word in line) + ".")
    return lines


PROSE = _prose()


@functools.cache
def prose_model(tokenizer="char"):
    return charlm.train(texts=PROSE, tokenizer=tokenizer, recall=True, ngrams=True, **SMALL)


def indexed_text(model):
    """The lines that the index has: not those held out."""
    ids = model.network.inputs.index.text[MATCH_LIMIT:]
    return "\n".join(model.stored.tokenizer.decode(line.tolist()) for line in np.split(ids, np.flatnonzero(ids == 0)))


def joined(model, n=1, **options):
    return "\n".join(sample.text for sample in model.sample(n, seed=1, threads=1, **options))


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
@pytest.mark.parametrize("form", [{"n": 20}, {"length": 1500}, {"length": 1500, "temperature": 0}], ids=str)
def test_cold_samples_neither_loop_nor_copy(tokenizer, form):
    model, corpus = prose_model(tokenizer), "\n".join(PROSE)
    exact, usual = (joined(model, **{"temperature": 0.3, "exact": each} | form) for each in (True, False))
    assert repeated(exact, 40) + copied(exact, corpus) > max(5, 2 * (repeated(usual, 40) + copied(usual, corpus)))
    assert repeated(usual, 40) < 2 and copied(usual, corpus) < 10


def test_steered_samples_do_not_loop():
    options = {"temperature": 0.3, "min_length": 150, "max_length": 200, "suffix": "."}
    exact, usual = (joined(prose_model("word"), exact=each, **options) for each in (True, False))
    assert repeated(usual, 16) < repeated(exact, 16) / 2 and usual.endswith(".")


def test_a_loop_of_letters_with_no_space_ends_its_sequence():
    model, options = charlm.load(bases.FOLDER / "korean.safetensors"), {"temperature": 0.5, "max_length": 200}
    exact, usual = (model.sample(5, prompt="국제" * 6, seed=1, exact=each, **options) for each in (True, False))
    assert max(len(each.continuation) for each in usual) < 40 < max(len(each.continuation) for each in exact)


def test_a_format_1_model_gets_the_penalty():
    model = charlm.load(FORMATS / "1" / "char.safetensors")
    exact, usual = (joined(model, length=300, temperature=0, exact=each) for each in (True, False))
    assert repeated(usual, 40) < 10 < 50 < repeated(exact, 40)


def test_a_template_stays_well_formed():
    chance = random.Random(0)
    lines = [f"job {chance.randrange(100, 1000)} was moved to the back of the queue" for _ in range(300)]
    model = charlm.train(texts=lines, ngrams=False, **SMALL | {"steps": 200, "lr": 0.02, "dropout": 0})
    drawn = joined(model, 30, temperature=0.5).split("\n")
    assert all(re.fullmatch(r"job \d+ was moved to the back of the queue", line) for line in drawn)


def test_temperature_1_and_names_are_left_alone(trained):
    assert joined(prose_model(), 20) == joined(prose_model(), 20, exact=True)
    names = charlm.load(trained("names"))
    assert joined(names, 200, temperature=0.5) == joined(names, 200, temperature=0.5, exact=True)


def test_log_prob_stays_the_models_own():
    model = prose_model()
    for sample in model.sample(5, temperature=0.3, seed=1):
        # Unlike `score`, this counts a space at the end.
        expected, state = model.advance(model.start(), sample.text)
        expected += model.finish(state) * (sample.finish == "eos")
        assert sample.log_prob == pytest.approx(expected, abs=1e-2)


def test_damping_is_as_if_the_caches_gains_were_smaller(path):
    network = random_model("lstm", index=200, recent=50).network
    scale = np.array([1, 1, 1, 0.25, 0.25] * 2, np.float32)
    weaker = {"gain_weight": network.tensors["gain_weight"] * scale[:, None]}
    weaker["gain_bias"] = network.tensors["gain_bias"] * scale
    other = random_model("lstm", index=200, recent=50, **weaker).network
    stream, other_stream, changed = Stream(network, network.start()), Stream(other, other.start()), 0
    for token in np.random.default_rng(0).integers(2, 6, 40).tolist():
        (log_probs, damped), expected = stream.damped_step(token, 0.75), other_stream.step(token)
        expected = log_probs if log_probs.max() > np.log(0.9) else expected
        np.testing.assert_allclose(damped - np.logaddexp.reduce(damped), expected, atol=1e-4)
        changed += not np.allclose(damped, log_probs)
    assert changed > 10


@pytest.mark.parametrize("kind", [np.uint8, np.uint16, np.uint32])
def test_the_suffix_array_agrees_with_a_plain_search(kind):
    chance, symbols = random.Random(0), [1, 2, np.iinfo(kind).max % 70_000]
    ids = chance.choices(symbols, k=300)
    ids += ids[100:150] + ids[20:60] + [0]
    text = np.array([0] * MATCH_LIMIT + ids, kind)
    suffixes, corpus = SuffixArray(text, sorted_places(text)), "".join(map(chr, ids))
    for _ in range(300):
        start = chance.randrange(300)
        query = ids[start : start + chance.randint(1, 70)]
        query[chance.randrange(len(query))] = chance.choice(symbols)
        wanted = "".join(map(chr, query))
        longest = max(size for size in range(1, min(len(query), MATCH_LIMIT) + 1) if wanted[-size:] in corpus)
        assert (suffixes.match_length(query), suffixes.holds(query)) == (longest, wanted in corpus)


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_longest_copy_is_the_longest_common_substring(tokenizer):
    model = prose_model(tokenizer)
    corpus = indexed_text(model)
    for sample in model.sample(3, temperature=0.6, exact=True, seed=1):
        match = difflib.SequenceMatcher(None, sample.text, corpus, autojunk=False).find_longest_match()
        assert sample.longest_copy == sample.text[match.a : match.a + match.size]
    assert copy_finder(model.runtime).longest(f"😀{corpus[3:200]}😀") == corpus[3:200]


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
@pytest.mark.parametrize("more", [{"n": 5}, {"length": 300, "temperature": 0, "exact": True}], ids=str)
def test_max_copy_is_never_reached(tokenizer, more):
    model = prose_model(tokenizer)
    corpus, samples = indexed_text(model), model.sample(max_copy=22, seed=1, **more)
    assert len(samples) == more.get("n", 1)
    assert not [each for each in samples for at in range(len(each.text) - 21) if each.text[at : at + 22] in corpus]


def test_a_model_alone_cannot_see_copies():
    prose_model().save("m.safetensors")
    Path("m.safetensors.corpus").unlink()
    alone = charlm.load("m.safetensors")
    assert alone.sample(1, temperature=0.5)[0].longest_copy is None
    assert repeated(joined(alone, length=1000, temperature=0.3), 40) < 2
    with pytest.raises(charlm.CharlmError, match="--max-copy needs"):
        alone.sample(max_copy=20)


def test_a_sample_is_a_record_that_holds_no_corpus():
    (sample,) = prose_model().sample(1, seed=1)
    assert len(data := pickle.dumps(sample)) < 1000 and pickle.loads(data) == sample
    assert asdict(sample) == sample.as_json() and replace(sample, novel=None).text == sample.text


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
@pytest.mark.parametrize("more", [{"n": 100}, {"temperature": 0}, {"n": 2, "suffix": "."}], ids=str)
def test_every_continuation_adds_something(tokenizer, more):
    samples = prose_model(tokenizer).sample(prompt=PROSE[0], max_length=20, seed=1, **more)
    assert len(samples) == more.get("n", 1)
    assert all(each.continuation.strip() and each.text == PROSE[0] + each.continuation for each in samples)


def test_continuations_keep_the_models_odds():
    expected = normalized({text: p for text, p in exact_distribution().items() if text.startswith("ab") and text[2:]})
    drawn = [sample.text for sample in tiny_model().sample(3000, prompt="ab", seed=1) if len(sample.text) <= 7]
    assert distance(drawn, expected) < noise(expected, len(drawn)) + 0.02
    assert "" in [sample.continuation for sample in tiny_model().sample(100, prompt="ab", exact=True, seed=1)]


def test_a_saved_sample_can_be_fed_back(cli):
    prose_model().save("m")
    first = cli("sample", "-m", "m", "-n", 1, "--seed", 1).stdout
    Path("draft.txt").write_text(first, newline="\r\n")
    for file, stdin in (("draft.txt", ""), ("-", first)):
        row = json.loads(cli("sample", "-m", "m", "-n", 1, "--prompt-file", file, "--json", stdin=stdin).stdout)
        assert row["continuation"] and row["text"] == first[:-1] + row["continuation"]
    assert "only one" in cli("sample", "--prompt", "a", "--prompt-file", "draft.txt", status=2).stderr
    assert re.search("--prompt .The Time.", cli("sample", "The Time", status=2).stderr)


def test_a_terminal_sets_samples_apart_and_ends_them_at_a_word(cli, monkeypatch):
    prose_model("word").save("m")
    arguments = ("sample", "-m", "m", "-n", 3, "--length", 600, "--max-length", 600, "--seed", 1)
    whole = cli(*arguments).stdout.rstrip("\n").split("\n\n")
    monkeypatch.setattr(console, "on_terminal", lambda: True)
    shown = re.sub("\x1b.*?m", "", cli(*arguments).stdout).split("\n" + "─" * 20 + "\n")
    assert len(shown) == 3
    for text, piped in zip(shown, whole, strict=True):
        text = text.rstrip(" …*\n")
        assert piped.startswith(text) and len(text) > 570 and re.findall(r"\w+", text)[-1] in WORDS
