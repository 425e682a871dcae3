"""score --format: the same scores, as other tools read them."""

import csv
import math
from itertools import accumulate, pairwise

import pytest

import charlm
from charlm import format_scores

TOKENIZERS = [
    {},
    {"tokenizer": "word"},
    {"tokenizer": "word", "pretokenized": True},
    {"tokenizer": "sentencepiece"},
]


def surprisals(model, texts, **options):
    """For each sentence, its words and their bits."""
    sentences = {}
    for row in csv.DictReader(format_scores(model, texts, "surprisal", **options), delimiter="\t"):
        words = sentences.setdefault(int(row["sentence_id"]), [])
        words.append((row["token"], float(row["surprisal"])))
        assert int(row["token_id"]) == len(words)
    return list(sentences.values())


def test_kenlm_is_base_ten_with_a_count_of_unknowns(cli, trained):
    texts = ["emma", "", "Émma!"]
    lines = cli("score", "-m", trained("names"), "--format", "kenlm", stdin="\n".join(texts)).stdout.splitlines()
    for line, score, unknown in zip(lines, charlm.load(trained("names")).score(texts), "002", strict=True):
        total, figure, *rest = line.split(" ")
        assert (total, *rest) == ("Total:", "OOV:", unknown)
        assert 10 ** float(figure) == pytest.approx(math.exp(score.log_prob), rel=1e-4, abs=0)


def test_kaldi_leaves_the_id_out_of_the_cost(cli, trained):
    output = cli("score", "-m", trained("names"), "--format", "kaldi", stdin="u-1 ann marie\n\nu-2\temma\nu-3\n").stdout
    names, costs = zip(*(line.split(" ") for line in output.splitlines()), strict=True)
    scores = charlm.load(trained("names")).score(["ann marie", "emma", ""])
    assert names == ("u-1", "u-2", "u-3")
    assert list(map(float, costs)) == pytest.approx([-score.log_prob for score in scores], abs=1e-4)


@pytest.mark.parametrize("options", TOKENIZERS, ids=str)
def test_a_words_surprisal_is_what_it_adds_to_the_text_before_it(trained, options):
    model = charlm.load(trained("korean", **options))
    words = ["오늘", "날씨가", "xyz", "정말", "좋네요"]
    prefixes = model.score(list(accumulate(words, lambda text, word: f"{text} {word}")), eos=False)
    totals = [0, *(score.log_prob for score in prefixes), model.score(" ".join(words)).log_prob]
    (rows,) = surprisals(model, [" ".join(words)])
    assert [word for word, _ in rows] == [*words, "<EOS>"]
    expected = [(before - after) / math.log(2) for before, after in pairwise(totals)]
    assert [bits for _, bits in rows] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("eos", [True, False])
@pytest.mark.parametrize("options", TOKENIZERS, ids=str)
def test_surprisals_add_up_to_the_score(trained, options, eos):
    model = charlm.load(trained("korean", **options))
    texts = ['  "네,  맞아요!" - 🙂\t5" <unk> \u2581.', "가\n나\u00a0다", "?", ""]
    for rows, score in zip(surprisals(model, texts, eos=eos), model.score(texts[: 3 + eos], eos=eos), strict=True):
        assert [word for word, _ in rows] == score.text.split() + ["<EOS>"] * eos
        assert sum(bits for _, bits in rows) == pytest.approx(-score.log_prob / math.log(2), abs=1e-3)


def test_surprisal_has_one_header_and_numbers_sentences_across_batches(trained):
    lines = format_scores(trained("names"), ["a"] * 5000, "surprisal", eos=False)
    assert [line.split("\t")[0] for line in lines] == ["sentence_id", *map(str, range(1, 5001))]


def test_a_format_does_not_mix_with_json(cli, trained):
    assert "--json" in cli("score", "-m", trained("names"), "--format", "kenlm", "--json", "a", status=2).stderr


@pytest.mark.parametrize("options", TOKENIZERS[:2])
def test_for_speech_tools_whitespace_only_separates_words(trained, options):
    model, plain, spaced = (
        charlm.load(trained("korean", **options)),
        "오늘은 날씨가 좋네요.",
        " 오늘은  날씨가\t좋네요.",
    )
    for name, lead in (("kenlm", ""), ("kaldi", "utt1 ")):
        assert list(format_scores(model, [lead + spaced], name)) == list(format_scores(model, [lead + plain], name))
    hyps = [{"text": "오늘은 zq 좋네요."}, {"text": spaced.replace(" ", " " * 20)}]
    assert charlm.rerank(model, [{"id": 1, "hyps": hyps}]).choices[0].text.split() == plain.split()
