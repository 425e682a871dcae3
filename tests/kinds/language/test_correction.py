"""`correct`, against the enumeration of every candidate, and on errors planted in a corpus's own sentences."""

import functools
import itertools
import json
import math
import random
import re
from dataclasses import replace

import pytest

import charlm
from charlm.kinds.language import channel
from charlm.kinds.language.lexicon import lexicon_of
from charlm.text.tokenizers.char import CharTokenizer
from tests.conftest import TINY
from tests.random_models import random_model

TOKENIZERS = ["char", "word", "sentencepiece"]
PARTS = (
    ["The doctor", "Her mother", "Our neighbour", "My brother"],
    ["walked to", "wrote about", "dreamed of"],
    ["the café", "the garden", "the station", "the château"],
    ["in London.", "near Paris.", "on Monday.", "at 10."],
)
SENTENCES = [" ".join(parts) for parts in itertools.product(*PARTS)]
KOREAN = [f"{who} {where} 갔습니다." for who in ("선생님은", "친구가") for where in ("학교에", "공원에", "시장에")]
SENTENCE = "Her mother walked to the café in London."


@functools.cache
def model_of(tokenizer, **options):
    texts = SENTENCES + 8 * KOREAN
    random.Random(0).shuffle(texts)
    if options.get("pretokenized"):
        texts = [text.replace(".", " .") for text in texts]
    return charlm.train(texts=texts, tokenizer=tokenizer, **TINY | {"steps": 200, "lr": 0.02, "dropout": 0} | options)


def corrected(model, source, fix="spelling", **options):
    """The text, after a check that the edits make it from the source."""
    result = model.correct(source, fix=fix, **options)
    text = result.source
    assert all(one.end < other.start for one, other in itertools.pairwise(result.edits))
    for edit in reversed(result.edits):
        assert text[edit.start : edit.end] != edit.text
        text = text[: edit.start] + edit.text + text[edit.end :]
    assert (result.source, text) == (source, result.text)
    return text


def best_of(model, costs):
    """The text with the highest log probability, a word boundary after it included, less its cost."""
    log_probs, states = model.advance(model.start(), list(costs))
    spaces, ends = model.advance(states, " ")[0], model.finish(states)
    scores = zip(costs.items(), log_probs, spaces, ends, strict=True)
    return max(
        (own + math.log(math.exp(space) + math.exp(end)) - cost, text) for (text, cost), own, space, end in scores
    )


def sharp_model(letters):
    stored = random_model("gru", layers=1).stored
    tensors = stored.tensors | {"output_weight": 2 * stored.tensors["output_weight"]}
    return charlm.LanguageModel(replace(stored, tokenizer=CharTokenizer(letters), tensors=tensors))


@pytest.mark.parametrize("source", ["Hermothe", "Mycaféin", "Thetoato", "Ourofthe"])
def test_spacing_is_the_likeliest_of_all_spacings(source):
    ways = [(letter, " " + letter) for letter in source[1:]]
    candidates = [source[0] + "".join(each) for each in itertools.product(*ways)]
    model = model_of("char")
    assert corrected(model, source, "spaces") == best_of(model, dict.fromkeys(candidates, 0))[1]


@pytest.mark.parametrize(
    ("fix", "letters", "ways"), [("case", "aA b", {"a": "aA", "b": "b"}), ("accents", "aé e", {"a": "a", "e": "eé"})]
)
def test_restoring_finds_the_likeliest_of_all_candidates(monkeypatch, fix, letters, ways):
    for price in "_CAPITAL", "_FIRST_CAPITAL", "_INNER_CAPITAL":
        monkeypatch.setattr(channel, price, 0)
    model, changed = sharp_model(letters), 0
    for source in map("".join, itertools.product(ways, repeat=4)):
        candidates = ["".join(each) for each in itertools.product(*map(ways.get, source))]
        text = corrected(model, source, fix)
        assert text == best_of(model, dict.fromkeys(candidates, 0))[1]
        changed += text != source
    assert changed


def test_spelling_does_no_worse_than_the_best_single_typo(monkeypatch):
    monkeypatch.setattr(channel, "_TYPO", typo := 1.5)
    monkeypatch.setattr(channel, "_SPACE_TYPO", channel.FORBIDDEN)
    model, wrong_key, compared = sharp_model("abc "), typo + math.log(3), 0
    for source in map("".join, itertools.permutations("abc")):
        costs = {}
        for place, letter in itertools.product(range(4), "abc"):
            head, tail = source[:place], source[place:]
            costs |= {head + letter + tail[1:]: wrong_key, head + tail[1:]: wrong_key} if tail else {}
            costs |= {head + letter + tail: typo, head + tail[1:2] + tail[:1] + tail[2:]: typo}
        costs[source] = 0
        score, expected = best_of(model, costs)
        if (text := corrected(model, source)) in costs:
            assert text == expected
            compared += text != source
        else:
            assert best_of(model, {text: 2 * typo})[0] > score
    assert compared


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
@pytest.mark.parametrize(
    ("fix", "source", "truth"),
    [
        ("spelling", "Her mothr walked to the café in London.", SENTENCE),
        ("spelling", "Her mother wlaked to the café in London.", SENTENCE),
        ("spelling", "Her mother walkedd to thc café in London.", SENTENCE),
        ("spelling", "Her mother walked to the ca fe in London.", SENTENCE),
        ("spelling", "her mothr walked to the café in london.", SENTENCE.lower()),
        ("spelling", "HER MOTHR WALKED TO THE CAFÉ IN LONDON.", SENTENCE.upper()),
        ("spelling", "선생님은 학고에 갔습니다.", "선생님은 학교에 갔습니다."),
        ("spelling", "친구가 공워ㄴ에 갔스니다.", "친구가 공원에 갔습니다."),
        ("spaces", SENTENCE.replace(" ", ""), SENTENCE),
        ("spaces", "Her mo ther walkedto the café in London.", SENTENCE),
        ("spaces", "친구가공원에 갔습니다.", "친구가 공원에 갔습니다."),
        ("case", SENTENCE.lower(), SENTENCE),
        ("case", SENTENCE.upper(), SENTENCE),
        ("accents", "her mother walked to the cafe in london.", SENTENCE.lower()),
        ("spelling,spaces,case,accents", "hermothrwalkedtothecafeinlondon.", SENTENCE),
    ],
)
def test_each_fix_mends_its_own_errors(tokenizer, fix, source, truth):
    assert corrected(model_of(tokenizer), source, fix) == truth


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_fixing_case_leaves_spelling_and_accents_alone(tokenizer):
    source = "her mother wlaked to the cafe."
    text = corrected(model_of(tokenizer), source, "case")
    assert text.startswith("Her mother ") and text.lower() == source


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_right_text_is_left_alone_and_no_result_depends_on_its_neighbours(tokenizer):
    model, fix, right = model_of(tokenizer), ["spelling", "spaces", "case", "accents"], SENTENCES[::40] + KOREAN[:2]
    wrong = [text.replace("e", "", 1) for text in right]
    results = model.correct([*right, "", *wrong], fix=fix)
    assert [result.text for result in results[: len(right)]] == right
    assert results[len(right) :] == [model.correct(text, fix=fix) for text in ["", *wrong]]


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
@pytest.mark.parametrize("kept", ["3.14", "1 000", "東京", "🙂", "Ωμέγα", "gardeñ", "http://a.b/teh", "teh@gardn.org"])
def test_numbers_addresses_and_unknown_characters_are_kept(tokenizer, kept):
    text = corrected(model_of(tokenizer), f"Her mothr walked to {kept} in London.", "spelling,spaces,case,accents")
    assert text.startswith("Her mother walked")
    assert kept in text


def test_an_unknown_word_gets_no_capital_inside_it():
    model, sources = sharp_model("aA b"), ["".join(each) for each in itertools.product("ab", repeat=4)]
    texts = [corrected(model, source, "case") for source in sources]
    assert any(text[0] == "A" for text in texts)
    assert not any(re.search("[ab]A", text) for text in texts)


def test_an_apostrophe_is_added_only_inside_a_word():
    model = charlm.train(texts=50 * ["'I don't,' he said."], **TINY | {"steps": 100, "lr": 0.02, "dropout": 0})
    assert corrected(model, "I dont, he said.") == "I don't, he said."


def test_a_typo_in_a_name_needs_more_evidence():
    line, letters = "Moter met Moter and moter", set("moterand")
    prices = channel.LinePrices(line, ["spelling"], letters, lexicon=None, is_sparse=False)
    first, name, word = (prices.of(place, place + 1).typos for place in (2, 12, 22))
    assert word == first < name


@pytest.mark.parametrize("options", [{}, {"pretokenized": True}])
def test_lines_and_unusual_whitespace_stay_as_they_are(options):
    source = "  Her   mothr\xa0walked\tto the café\n\nThe doctr dreamed"
    assert corrected(model_of("word", **options), source) == source.replace("thr", "ther").replace("ctr", "ctor")


def test_what_the_model_strips_is_passed_over():
    stored = model_of("char").stored
    model = charlm.LanguageModel(replace(stored, corpus=replace(stored.corpus, strip=r"<\w+>")))
    assert corrected(model, "<teh> Her mo<b>thr walked") == "<teh> Her mo<b>ther walked"


def test_a_line_is_read_under_its_likeliest_label(tmp_path):
    for label, texts in ("lower", [each.lower() for each in SENTENCES]), ("korean", 20 * KOREAN):
        (tmp_path / f"{label}.txt").write_text("\n".join(texts), encoding="utf-8")
    model = charlm.train(["lower.txt", "korean.txt"], label_by_file=True, **TINY | {"steps": 150, "lr": 0.02})
    assert corrected(model, "her mothr walked") == corrected(model, "her mothr walked", label="lower")
    assert corrected(model, "her mothr walked\n친구가 학고에") == "her mother walked\n친구가 학교에"


def test_the_lexicon_counts_the_words_of_the_index():
    model = charlm.train(texts=SENTENCES, recall=True, **TINY | {"steps": 1, "ngrams": True})
    lexicon, index = lexicon_of(model.runtime), model.network.inputs.index
    corpus = model.stored.tokenizer.decode(index.text.tolist())
    for word in "mother", "café", "moth", "other":
        assert lexicon.count(word) == corpus.count(f" {word} ")
    assert lexicon.penalty("moth") == lexicon.weight > 3 * lexicon.penalty("mother")
    assert lexicon.penalty("moth", is_respelt=True) > 2 * lexicon.weight
    assert lexicon.penalty("Moth") == 0 < lexicon.penalty("Moth", may_be_name=False)
    prices = channel.LinePrices("mother mothr", ["spelling"], set("mother"), lexicon, is_sparse=False)
    assert prices.of(2, 3).nats > prices.of(9, 10).nats == 1


def test_the_command_gives_a_line_for_each_text(cli):
    model_of("char").save("m.safetensors")
    assert (
        cli("correct", "-m", "m.safetensors", stdin="Her mothr\n\nThe doctor\n").stdout == "Her mother\n\nThe doctor\n"
    )
    row = json.loads(cli("correct", "-m", "m.safetensors", "hermother", "--fix", "case,spaces", "--json").stdout)
    edits = [{"start": 0, "end": 1, "text": "H"}, {"start": 3, "end": 3, "text": " "}]
    assert row == {"source": "hermother", "text": "Her mother", "edits": edits}


def test_a_fix_that_the_model_cannot_do_is_refused(cli, trained):
    refusal = cli("correct", "-m", trained("names"), "--fix", "case", status=2).stderr
    assert "knows no capital letters" in refusal
    assert "--fix spelling," in refusal
    assert "spelling, spaces, case" in cli("correct", "-m", trained("names"), "--fix", "grammar", status=2).stderr
