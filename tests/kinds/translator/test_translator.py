"""The translator, from training to the shell."""

import itertools
import json
import math
import pickle
import random
import re
import unicodedata
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import jiwer
import numpy as np
import pytest
import sacrebleu
import torch
from conftest import CORPORA

import charlm
from charlm import CharlmError, limits
from charlm.kinds.translator.dataset import TranslatorDataset
from charlm.kinds.translator.torch_network import TrainableTranslator
from charlm.kinds.translator.vocabulary import suited_kind
from charlm.layers import CELLS
from charlm.text.tokenizers import UNK
from charlm.training.options import TrainOptions

CORPUS = CORPORA / "romanisation.tsv"
TINY = {"hidden": 12, "embedding": 12, "steps": 60}
WORDS = ["".join(each) for size in range(1, 5) for each in itertools.product("abc", repeat=size)]
REVERSED = [(word, word[::-1]) for word in WORDS]


def train(pairs, **options):
    texts, targets = zip(*pairs, strict=True)
    return charlm.train(texts=texts, targets=targets, task="translator", seed=1, threads=1, **options)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    output = tmp_path_factory.mktemp("translator") / "romanisation.safetensors"
    charlm.train(CORPUS, task="translator", output=output, steps=500, hidden=32, layers=1, seed=1, threads=1)
    return output


@pytest.fixture(scope="module")
def model(file):
    return charlm.load(file)


def log_probs_by_torch(model, source, targets):
    """By teacher forcing, all in one padded batch beside a longer source."""
    stored, twin = model.stored, TrainableTranslator(model.stored)
    for name, weight in twin.named_parameters():
        weight.data = torch.tensor(stored.tensors[name])
    ids, lengths = stored.target.encode([*targets, "a"])
    sources = stored.source.encode([*[source] * len(targets), source * 2])
    logits = twin(*sources, ids, lengths, lambda values: values).detach()
    logits[:, UNK] = -math.inf
    steps = logits.log_softmax(dim=1).numpy()[np.arange(len(ids)), ids]
    return dict(zip(targets, np.add.reduceat(steps, lengths.cumsum() - lengths)[:-1].tolist(), strict=True))


@pytest.mark.parametrize(
    "options",
    [*({"cell": cell, "layers": 2} for cell in CELLS), {"attention": False}, {"bidirectional": False}],
    ids=str,
)
def test_a_wide_beam_finds_the_true_best_and_numpy_agrees_with_torch(options):
    model = train(REVERSED, **TINY, **options)
    assert model.stored.curve[-1].train_loss < model.stored.curve[0].train_loss
    truth = log_probs_by_torch(model, "abc", ["", *WORDS])
    best = sorted(truth, key=truth.get, reverse=True)[:5]
    hyps = model.translate("abc", beam=200, n=5).hyps
    assert [text for text, _ in hyps] == best
    assert [score for _, score in hyps] == pytest.approx([truth[text] for text in best], abs=1e-4)


def test_the_probabilities_of_all_outputs_sum_to_one():
    model = train([("x", "a"), ("x", "ab"), ("x", "ab"), ("x", "b"), ("y", "ba")] * 8, **TINY | {"steps": 200})
    hyps = dict(model.translate("x", n=1000, max_length=8).hyps)
    assert len(hyps) == 2**9 - 1
    assert np.exp(list(hyps.values())).sum() == pytest.approx(1, abs=1e-3)
    assert [math.exp(hyps[text]) for text in ("ab", "a", "b")] == pytest.approx([0.5, 0.25, 0.25], abs=0.1)


def test_attention_copies_what_a_plain_decoder_cannot():
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefgh", k=chance.randint(6, 12))) for _ in range(1600)]
    sizes = {"hidden": 16, "embedding": 12, "steps": 250, "lr": 0.03, "dropout": 0, "layers": 1}
    attending, plain = (
        train(zip(words[100:], words[100:], strict=True), attention=each, **sizes) for each in (True, False)
    )
    errors = [each.evaluate(texts=words[:100], targets=words[:100]).cer for each in (attending, plain)]
    assert errors[0] < 5 < 20 < errors[1]
    assert plain.inspect("abcdefgh").attention is None
    attention = attending.inspect("abcdefgh").attention
    assert attention.sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert np.corrcoef(attention.argmax(axis=1), range(len(attention)))[0, 1] > 0.9


def test_jamo_carry_over_to_syllables_that_it_has_never_met(model):
    assert not set("묨쿰") & set(CORPUS.read_text("utf-8"))
    assert [result.text for result in model.translate(["하늘", "묨", "쿰"])] == ["haneul", "myom", "kum"]


def test_hangul_output_is_in_nfc_and_max_length_counts_its_syllables():
    model = train([("a", "한국어"), ("b", "말")] * 4, **TINY | {"steps": 150})
    assert model.translate("a").text == unicodedata.normalize("NFC", "한국어")
    assert [(each.text, each.finish) for each in model.translate(["a", "b"], max_length=2)] == [
        ("한국", "length"),
        ("말", "eos"),
    ]
    assert model.translate("a", max_length=3).finish == "eos"


def test_each_side_gets_the_tokens_that_suit_it():
    chance, names = random.Random(0), (CORPORA / "names.txt").read_text("utf-8").split()
    phones = [" ".join(chance.choices(["k", "a̠", "t͡ɕʰ", "AH0", "ŋ"], k=5)) for _ in range(300)]
    dates = [f"{chance.randint(1, 28)} {chance.randint(1, 12)} {chance.randint(10, 99)}" for _ in range(2000)]
    sentences = [" ".join(chance.choices(names, k=6)) for _ in range(300)]
    assert list(map(suited_kind, (names, dates, phones, sentences))) == ["char", "char", "word", "sentencepiece"]
    model = train(zip(sentences, phones, strict=False), **TINY)
    assert [model.info()[side]["tokens"] for side in ("source", "target")] == ["pieces", "symbols"]
    assert set(model.translate("☃ anna").text.split(" ")) <= set(" ".join(phones).split())


def test_figures_are_those_of_the_libraries_and_any_right_target_counts(model):
    sources = ["하늘 바다 나무 구름 사람", "나무", "바다"]
    outputs = [result.text for result in model.translate(sources)]
    firsts = ["haneul bada namu gureum saram", "tree", outputs[2] + "x"]
    figures = model.evaluate(texts=[*sources, "나무"], targets=[*firsts, outputs[1]])
    references = [firsts, [None, outputs[1], None]]
    assert (figures.examples, figures.accuracy) == (3, pytest.approx(100 * (1 + (outputs[0] == firsts[0])) / 3))
    assert figures.cer == pytest.approx(100 * jiwer.cer([firsts[0], outputs[1], firsts[2]], outputs))
    assert figures.chrf == pytest.approx(sacrebleu.corpus_chrf(outputs, references).score)
    assert figures.bleu == pytest.approx(sacrebleu.corpus_bleu(outputs, references, use_effective_order=True).score)


def test_all_pairs_of_a_source_stay_on_one_side():
    pairs = TranslatorDataset([(word, target) for target in "xy" for word in WORDS], [])
    assert pairs.valid and not {source for source, _ in pairs.valid} & {source for source, _ in pairs.train}


def test_odd_sources_get_a_result_that_does_not_depend_on_their_neighbours(model):
    texts = ["하늘", "", "☃", "  ", "바다", "나무" * 200, "Q"]
    together = model.translate(texts, n=2)
    assert [replace(each, id=1) for each in together] == [model.translate(text, n=2) for text in texts]
    assert together == pickle.loads(pickle.dumps(model)).translate(iter(texts), n=2)
    assert (together[1].text, together[1].log_prob, together[-1].id) == ("", 0, 7)
    with pytest.raises(CharlmError, match=r"Text 2: .*limit of 2,000"):
        model.translate(["a", "a" * (limits.SOURCE_CHARACTERS + 1)])


def test_a_wholly_unknown_source_has_no_output(model):
    results = model.translate(["☃", "hello?", "하늘☃"])
    assert [(each.text, each.finish, each.log_prob) for each in results[:2]] == [(None, "unknown", None)] * 2
    assert results[2].text.startswith("ha")


@pytest.mark.parametrize("target", ["cat", "我们喜欢猫", "ねこがすきです"])
def test_bleu_suits_single_words_and_scripts_with_no_spaces(model, target, monkeypatch):
    def bleu(output):
        result = SimpleNamespace(text=output)
        monkeypatch.setattr(type(model), "translate", lambda *_, **__: [result])
        return model.evaluate(texts=["a"], targets=[target]).bleu

    assert bleu(target) == pytest.approx(100)
    assert bleu(target[:-1]) == pytest.approx(0 if target == "cat" else 100 * math.exp(-1 / (len(target) - 1)))


@pytest.mark.parametrize("tokenizer", ["word", "sentencepiece"])
def test_a_vocabulary_lists_no_word_of_a_single_pair(tokenizer):
    chance, words = random.Random(0), ["red", "cat", "sees", "the", "old", "dog", "hat", "big"]
    line = "zqxjv zqxjv of 58 Xylq Mews is @kjqzw zqxjv"
    pairs = [(text, text.upper()) for text in (" ".join(chance.choices(words, k=5)) for _ in range(200))]
    pairs += [(line, line), (line, f"{line} too"), (f"{line} thanks", line)]
    Path("valid").write_text("a\tb")
    stored = train(pairs, tokenizer=tokenizer, steps=0, valid="valid", output="m.safetensors").stored
    listed = b" ".join([*stored.source.tokenizer.pieces, *stored.target.tokenizer.pieces])
    assert b"cat" in listed and b"CAT" in listed
    assert not re.search(rb"zqx|xjv|Xyl|kjq|qzw", listed)
    assert not re.search(rb"zqxjv|Xylq|kjqzw", Path("m.safetensors").read_bytes())


def test_a_vocabulary_of_single_words_is_refused_with_the_size_that_lists_them():
    with pytest.raises(CharlmError, match=r"--vocab-size \d+") as refusal:
        train(REVERSED, tokenizer="word", steps=0)
    size = int(re.findall(r"--vocab-size (\d+)", str(refusal.value))[0])
    assert train(REVERSED, tokenizer="word", steps=0, vocab_size=size).stored.source.tokenizer.vocab_size == size


def test_features_are_symbols_of_the_source(cli):
    endings = {"N;PL": "x", "N;DAT;SG": "yz"}
    lines = [f"{word}\t{word}{ending}\t{tags}\n" for word in WORDS[:39] for tags, ending in endings.items()]
    Path("forms.tsv").write_text("".join(lines))
    options = TINY | {"task": "translator", "steps": 150, "lr": 0.03, "seed": 1, "threads": 1}
    model = charlm.train("forms.tsv", feature_column="3", output="m.safetensors", **options)
    assert model.inspect("ab\tN;PL").tokens == ["a", "b", "N", "PL", "<EOS>"]
    outputs = cli("translate", "-m", "m.safetensors", "--feature-column", 2, stdin="ab\tN;PL\nab\tN;DAT;SG\n").stdout
    assert [output.lstrip("abc") for output in outputs.split()] == ["x", "yz"]
    assert model.evaluate("forms.tsv", feature_column="3").examples == len(lines)
    with pytest.raises(CharlmError, match="needs features"):
        model.translate("ab")


def test_valid_finds_its_targets_by_name():
    for name, text in {"a.en": "one\ntwo", "a.fr": "un\ndeux", "dev.en": "three"}.items():
        Path(name).write_text(text)
    options = TrainOptions(target_file="a.fr", valid="dev.en")
    with pytest.raises(CharlmError, match=r"beside it, in dev\.fr"):
        TranslatorDataset.read_valid(options, [])
    Path("dev.fr").write_text("trois")
    assert TranslatorDataset.read_valid(options, []) == [("three", "trois")]


def test_an_untrained_model_still_ends():
    results = train(REVERSED, **TINY | {"steps": 0}).translate(WORDS[::20], beam=1)
    assert all(len(result.text) < 10 and math.isfinite(result.log_prob) for result in results)


def test_init_keeps_what_it_knew_and_learns_new_characters(file, model):
    assert train([("하늘", "haneul")], init=file, steps=0).translate("바다").text == model.translate("바다").text
    assert train([("α", "ALPHA")] * 4, init=file, steps=150, lr=0.01).translate("α").text == "ALPHA"
    with pytest.raises(CharlmError, match="--tokenizer word contradicts"):
        train([("하늘", "haneul")], init=file, tokenizer="word")


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        ("a\tb\nc d\n", {}, "line 2: no tab"),
        ("a\tb\tc\n", {}, "line 1: 3 fields.*--target-column"),
        ("a\tb\n\nc\t\n", {}, "line 3: .*the target is empty"),
        ("x,y\na,b\n,c\n", {"column": "x", "target_column": "y"}, "line 3: the source is empty"),
        ("x,y\na,b\n", {"column": "x"}, "needs both"),
        ("a\t" + "b" * 2001, {}, "line 1: the target has 2,001 characters"),
    ],
)
def test_a_bad_pair_is_refused_with_its_line(lines, options, message):
    Path("pairs").write_text(lines)
    with pytest.raises(CharlmError, match=message):
        charlm.train("pairs", task="translator", **options)


def test_the_commands_in_a_pipe(cli, file, trained):
    assert cli("translate", "-m", file, stdin="하늘\r\n\r\n나무").stdout == "haneul\n\nnamu\n"
    assert cli("translate", "-m", file, "-n", 3, "하늘").stdout.count("\t") == 2
    printed = cli("translate", "-m", file, "-n", 3, "--json", "나무", "☃")
    first = json.loads(printed.stdout.splitlines()[0])
    assert list(first) == ["id", "source", "text", "finish", "log_prob", "hyps"] and "'☃'" in printed.stderr
    assert first["hyps"][0] == {"text": "namu", "score": first["log_prob"]}
    assert cli("rerank", "-", "-m", trained("names"), "--weight", 0, stdin=printed.stdout).stdout.startswith(
        "1\tnamu\n"
    )
    table = "en,ko\nhaneul,하늘\n"
    flags = ["--column", "ko", "--target-column", "en", "--json"]
    figures = json.loads(cli("evaluate", "-", "-m", file, *flags, stdin=table).stdout)
    assert figures == {"file": "stdin", "examples": 1, "accuracy": 100, "cer": 0, "chrf": 100, "bleu": 100}
    assert "charlm translate" in cli("sample", "-m", file, status=1).stderr


def test_the_lexicon_format_is_what_kaldi_accepts_and_is_read_back(cli, file, model):
    sources, flags = "하늘\n\n☃\n하늘\n우리 나라\n", ["-m", file, "--format", "lexicon", "-n", 9]
    done = cli("translate", *flags, stdin=sources)
    expected = [
        [source.replace(" ", "_"), f"{max(math.exp(score), 0.01):.6f}", " ".join(text.split())]
        for source in ("하늘", "우리 나라")
        for text, score in model.translate(source, n=9).hyps
    ]
    assert [line.split("\t") for line in done.stdout.splitlines()] == expected
    assert "left out" in done.stderr and "underscores" in done.stderr
    Path("lexiconp.txt").write_text(done.stdout, "utf-8")
    assert cli("translate", *flags, "--lexicon", "lexiconp.txt", stdin=sources).stdout == done.stdout
    assert model.translate("우리 나라", lexicon="lexiconp.txt").finish == "lexicon"


def test_a_lexicon_answers_its_own_sources_and_the_network_the_rest(cli, file, model):
    Path("known.csv").write_text("id,spelt,word\n1,sky,하늘\n2,heaven,하늘\n3,dee,DNA\n", "utf-8")
    flags = "--lexicon", "known.csv", "--lexicon-columns", "word,spelt"
    done = cli("translate", "-m", file, *flags, "-n", 2, "하늘", "나무", "dna")
    assert done.stdout.splitlines() == ["sky\theaven", "\t".join(dict(model.translate("나무", n=2).hyps)), "dee"]
    assert not done.stderr
    assert "--lexicon-columns" in cli("translate", "-m", file, *flags[:2], "하늘", status=1).stderr
    assert "stdin" in cli("translate", "-m", file, "--lexicon", "-", stdin="a\tb\n", status=2).stderr
