"""The three tokenizers: what they cut, that they lose nothing, and what unknown text costs."""

import base64
import itertools
import json
import math
import random

import numpy as np
import pytest

from charlm.errors import CharlmError
from charlm.text import tokenizers
from charlm.text.tokenizers import EOS, KINDS, UNK, word
from charlm.text.tokenizers.spelling import NewCharacters, Spelling

FRAGMENTS = [
    *"the cat don't naïve 42 x_y 안녕하세요 날씨가 좋네요 ㅋㅋ नमस्ते สวัสดี 你好 😀 👨‍👩‍👧 ❤️ 🇰🇷 , . ' ’ -- \\".split(),  # noqa: SIM905
    *["[/b]", "[red]", "<s>", "</s>", "<unk>", "<UNK>", "<EOS>", "<0x41>", "%s", "\u2581", "\u2047", "\ufffd"],
    *[" "] * 12,
    *["  ", "     ", "\t", "\n", "\u00a0", "\u3000", "\u2028", "\x85", "\f", "\x1b", "\0", "\u200b", "\U0010ffff"],
]


def by_default(kind, texts, size=None, pretokenized=False, parent=None):
    return tokenizers.learn(kind, [texts], sum(len(text) + 1 for text in texts), size, pretokenized, parent)


def learnt(kind, texts, size=2000, **options):
    """A fixed size, so that the tokens of one sequence are listed too."""
    return by_default(kind, texts, size, **options)


def labels(tokenizer, text):
    return [tokenizer.label(token) for token in tokenizer.encode([text]).ids[:-1]]


def random_texts(seed, count):
    draw = random.Random(seed)
    return ["".join(draw.choices(FRAGMENTS, k=draw.randrange(12))) for _ in range(count)]


@pytest.mark.parametrize("kind", KINDS)
def test_round_trip(kind):
    known, new = random_texts(1, 600), [*random_texts(2, 300), "Ω new 뷁 🦊"]
    tokenizer = tokenizers.from_json(json.loads(json.dumps(tokenizers.to_json(learnt(kind, known)))))
    encoded = tokenizer.encode(known)
    assert not encoded.unknown
    assert [tokenizer.decode(ids) for ids in np.split(encoded.ids, encoded.ends[:-1])] == known
    for text in new:
        encoded = tokenizer.encode([text])
        assert b"".join(tokenizer.surfaces(encoded)).decode() == text
        assert len(encoded.unknown) == (encoded.ids == UNK).sum()
        assert (encoded.ids == EOS).sum() == 1
    assert bool(encoded.unknown) == (kind != "sentencepiece")


@pytest.mark.parametrize("kind", KINDS)
def test_a_line_break_is_a_token_of_its_own(kind):
    tokenizer = learnt(kind, ["KING:\n  Come, sir.\nGo.\n!"] * 50)
    assert [piece for piece in tokenizer.pieces if b"\n" in piece] == [b"\n"]
    assert tokenizer.label(tokenizer.newline) == "\n"


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("the cat sat", ["the", "cat", "sat"]),
        ("Don't go, Tom!", ["Don't", "go", ", ", "Tom", "!"]),
        (" a  b\tc", [" ", "a", "  ", "b", "\t", "c"]),
        ("नमस्ते สวัสดี 좋네요.", ["नमस्ते", "สวัสดี", "좋네요", "."]),
        ("a <unk>", ["a", " <", "unk", ">"]),
    ],
)
def test_words(text, tokens):
    assert labels(learnt("word", [text]), text) == tokens


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ('a, "b', ["a", ", ", '"', "b"]),
        ("a..!", ["a", ".", ".!"]),  # the longest first piece, "..", would leave "!" unknown
        ("a, ☃☃.", ["a", ", ", "<UNK>", "."]),
        ("a'b", ["a", "'", "b"]),
        ("a'z", ["<UNK>"]),
    ],
)
def test_known_punctuation_is_never_an_unknown_word(text, tokens):
    tokenizer = learnt("word", ["a, b.", '"a..', "b.!", "'a"])
    assert labels(tokenizer, text) == tokens
    assert b"".join(tokenizer.surfaces(tokenizer.encode([text]))).decode() == text


def test_whatever_known_tokens_write_is_known_and_no_two_texts_share_a_cut():
    tokenizer = learnt("word", ["a, b.", '"a..', "b.!", "'a", " b--a"])
    texts = {tokenizer.decode(ids) for ids in itertools.product(range(2, tokenizer.size), repeat=3)}
    for text in texts:
        encoded = tokenizer.encode([text])
        assert not encoded.unknown
        assert tokenizer.decode(encoded.ids) == text


@pytest.mark.parametrize("kind", KINDS)
def test_what_a_tokenizer_says_of_itself_is_true(kind):
    tokenizer = learnt(kind, ["the cat sat", "the cat, the hat"] * 20)
    assert tokenizer.alphabet - {"\n"} == set("the cat sat, hat")
    assert tokenizer.by_character == (len(labels(tokenizer, "the cat")) == 7)
    assert tokenizer.implies_spaces == ("".join(labels(tokenizer, "the cat")) == "thecat")
    assert tokenizer.has_bytes == (UNK not in tokenizer.encode(["Ω"]).ids)
    assert tokenizer.can_grow == (learnt(kind, ["Ω Ω"], parent=tokenizer).size > tokenizer.size)
    size = 270 if tokenizer.has_bytes else 3
    assert learnt(kind, random_texts(1, 100), size).vocab_size == size


@pytest.mark.parametrize("kind", KINDS)
def test_a_token_that_is_not_utf8_is_refused_at_load(kind):
    description = tokenizers.to_json(learnt(kind, ["한 한 글"] * 9))
    if "model" in description:
        damaged = base64.b64decode(description["model"]).replace("한".encode(), b"\xff\xfe\xfd")
        description["model"] = base64.b64encode(damaged).decode()
    else:
        description["tokens"][0] = "\ud800"
    with pytest.raises(ValueError, match=r"(?i)utf-8|unicode"):
        tokenizers.from_json(description)


def test_the_vocabulary_is_the_most_frequent_words():
    tokenizer = learnt("word", ["c b a b", "a a d"], size=2)
    assert labels(tokenizer, "a b c") == ["a", "b", "<UNK>"]


@pytest.mark.parametrize("kind", ["word", "sentencepiece"])
def test_a_default_vocabulary_lists_nothing_that_only_one_sequence_has(kind):
    public = [f"the {colour} {animal} sat" for colour in ("red", "grey") for animal in ("cat", "dog", "hen")]
    texts = [*public, "the " + "zyxqwz 뷁뷁 " * 30 + "sat", *["the jjvvkk sat"] * 30]
    tokenizer = by_default(kind, texts)
    assert "sat" in {label.strip() for label in labels(tokenizer, "the cat sat")}
    assert not tokenizer.alphabet & set("zxqw뷁jvk")
    assert not set(tokenizer.describe().get("spelling", "")) & set("zxqw뷁jvk")
    assert all(b"".join(tokenizer.surfaces(tokenizer.encode([text]))).decode() == text for text in texts)
    assert set("zj뷁") <= learnt(kind, texts).alphabet


def test_a_vocabulary_grows_only_by_words_of_several_sequences():
    parent = by_default("word", ["a b", "b a"])
    assert by_default("word", ["c secret secret", "c a"], parent=parent).pieces == [*parent.pieces, b"c"]


def test_one_huge_sequence_is_counted_in_chunks():
    words = random.Random(0).choices(["red", "green", "blue"], k=3000)
    tokenizer = by_default("word", [" ".join([*words[:1500], "secret", "secret", *words[1500:]])])
    assert labels(tokenizer, "red green blue secret") == ["red", "green", "blue", "<UNK>"]


def test_a_corpus_with_no_shared_word_is_refused_with_a_size_that_works():
    with pytest.raises(CharlmError, match="--vocab-size 3"):
        by_default("word", ["a b", "c"] * 9)
    assert not by_default("word", ["a b", "c"] * 9, 3).encode(["a b c"]).unknown


def test_word_counts_stay_bounded_and_keep_the_frequent(monkeypatch):
    monkeypatch.setattr(word, "_COUNTED_TYPES", 100)
    batches = [[f"rare{batch}x{index} common" for index in range(30)] for batch in range(50)]
    tokenizer = tokenizers.learn("word", batches, 0, size=1)
    assert labels(tokenizer, "common") == ["common"]
    assert tokenizer.describe()["spelling"][""] <= 100


def test_an_overlong_word_is_unknown():
    longest = "a" * word.LONGEST_TOKEN
    text = f"{longest} {longest}b {longest}cc"
    assert labels(learnt("word", [text]), text) == [longest, "<UNK>", "<UNK>"]


def test_pretokenized_fields():
    tokenizer = learnt("word", [" mr. <unk>  's\tN.V.", "<UNK>\na,b"], pretokenized=True)
    encoded = tokenizer.encode(["  mr.\t's <unk> <UNK> new\na,b"])
    assert tokenizer.decode(encoded.ids) == "mr. 's <UNK> <UNK> <UNK>\na,b"
    costs = [tokenizer.spelling_log_prob(unknown) for unknown in encoded.unknown]
    assert costs[:2] == [0, 0]
    assert costs[2] < 0


@pytest.mark.parametrize("kind", ["char", "word"])
def test_a_grown_vocabulary_keeps_its_ids(kind):
    parent = learnt(kind, ["a b b"])
    grown = learnt(kind, ["z z z b"], parent=parent)
    assert grown.pieces == [*parent.pieces, b"z"]


def test_pieces_are_learnt_from_long_lines_and_runs_of_spaces():
    draw = random.Random(0)
    line = "".join(draw.choices(["        return", " charlm", " 안녕하세요", " x"], k=20_000))
    tokenizer = learnt("sentencepiece", [line])
    assert {" charlm", " 안녕하세요"} <= set(labels(tokenizer, line))
    assert any(label.startswith("    ") for label in labels(tokenizer, line))
    assert tokenizer.decode(tokenizer.encode([line]).ids) == line


@pytest.mark.parametrize("size", [260, 300])
def test_rare_characters_go_to_bytes(size):
    texts = random_texts(3, 200) + [chr(0xAC00 + index) * 2 for index in range(500)]
    tokenizer = learnt("sentencepiece", texts, size)
    assert tokenizer.size <= size
    assert all(tokenizer.decode(tokenizer.encode([text]).ids) == text for text in texts)


def test_new_characters_sum_to_one():
    alphabet = {*"abc한글", *map(chr, range(0x400, 0x500))}
    model = NewCharacters(alphabet)
    total = 0.0
    for page in range(0, 0x110000, 256):
        new = [chr(point) for point in range(page, page + 256) if chr(point) not in alphabet]
        if new:
            assert model.log_prob(new[0]) == model.log_prob(new[-1])
            total += len(new) * math.exp(model.log_prob(new[0]))
    assert total == pytest.approx(1)


@pytest.mark.parametrize("order", [1, 4])
def test_spellings_sum_to_one(order):
    model = Spelling({"": 40, "a": 6, "b": 3}, 1, ["a", "ab", "b", "baa"], order)
    # "z" stands in for all new characters, which together weigh this much more.
    all_new = -NewCharacters("ab").log_prob("z")
    words = ["".join(letters) for length in range(1, 9) for letters in itertools.product("abz", repeat=length)]
    assert sum(math.exp(model.log_prob(each) + all_new * each.count("z")) for each in words) == pytest.approx(1, 1e-3)
