"""Hashed features: equal exactly when the strings behind them are, and the same in every release."""

import re
from collections import Counter
from itertools import product

import numpy as np
from in_node import odd_texts

from charlm.kinds.classifier.features import FeatureSettings
from charlm.layers.features import FeatureIndex, frequent_keys, hashed_words, summed
from charlm.text.features import character_keys, distinct, joined, shapes, shifted, word_keys

WORDS = ["".join(letters) for size in range(7) for letters in product("aB😀", repeat=size)]


def assert_one_to_one(keys, meanings):
    pairs = set(zip(keys.tolist(), meanings, strict=True))
    assert len(pairs) == len(set(meanings)) == len(set(keys.tolist()))
    assert all((key == 0) == (meaning is None) for key, meaning in pairs)


def test_word_keys_stand_for_the_parts_of_a_word():
    def stored(word):
        lower = word.lower()
        yield from (("lower", lower), ("written", word)) if word else (None, None)
        yield from (("prefix", lower[:size]) if size <= len(word) else None for size in range(1, 5))
        yield from (("suffix", lower[-size:]) if size <= len(word) else None for size in range(1, 6))
        for size in (1, 2):
            yield from (("inner", lower[:-back][-size:]) if back + size < len(word) else None for back in (1, 2, 3))

    keys = word_keys(WORDS)[:, [0, 1, *range(3, 12), *range(-6, 0)]]
    assert_one_to_one(keys.ravel(), [part for word in WORDS for part in stored(word)])


def test_character_keys_stand_for_ngrams_within_a_text():
    ngrams = [
        ("^" + text)[max(0, end + 2 - size) : end + 2]
        for text in WORDS
        for end in range(len(text))
        for size in (1, 2, 3)
    ]
    assert_one_to_one(character_keys(WORDS, order=3)[:, :3].ravel(), ngrams)


def test_hangul_shares_features_through_its_jamo():
    first, second, other, latin = character_keys(["한", "할", "호", "a"])[:, -2:].tolist()
    assert first == second and first[0] == other[0] and first[1] != other[1] and latin == [0, 0]
    went, ate, go = (set(row) for row in word_keys(["갔다", "먹었다", "가다"]).tolist())
    assert (went & ate) - go


def test_shapes():
    assert shapes(["McDonald's", "", "A4-2024", "aa", "a", "한국어...", "Øl"]) == [
        "XxXx'x",
        "",
        "X9-9",
        "x",
        "x",
        "a.",
        "Xx",
    ]


def test_keys_never_change():
    keys = word_keys(["Teddy", "갔다", "é-9"])
    assert np.bitwise_xor.reduce(keys[:, :19], axis=None) == 0x5C55005FB374B23D
    assert np.bitwise_xor.reduce(keys[:, 19:], axis=None) == 0x16B60BAFA7B86BEA
    assert np.bitwise_xor.reduce(character_keys(["Teddy", "갔다"]), axis=None) == 0xFA06AFA18E81A2F0


def test_the_kernels_hash_as_numpy_does(path):
    texts = ["", *odd_texts(1, 200)]
    np.testing.assert_array_equal(hashed_words(texts), word_keys(texts))
    spaced = [" ".join(re.findall(r"[^\W_]+", text.lower())) for text in texts if text.isascii()] + ["한국어 좋네요"]
    for features in FeatureSettings(span=3, ngrams=4, jamo=True), FeatureSettings(span=1, ngrams=0, jamo=False):
        np.testing.assert_equal(features.spell(spaced), features._spell_on_numpy([f" {text} " for text in spaced]))


def test_neighbours_stop_at_the_edges():
    keys = np.arange(1, 7, dtype=np.uint64)
    edge = shifted(keys, [6], 1)[-1]
    assert shifted(keys, [3, 0, 1, 2], -1).tolist() == [edge, 1, 2, edge, edge, 5]
    assert shifted(keys, [3, 0, 1, 2], 2).tolist() == [3, *[edge] * 5]
    assert len({*joined(keys, keys[::-1]).tolist()}) == 6


def test_nothing_has_no_keys():
    assert len(word_keys([])) == len(character_keys([""])) == len(distinct([])[1]) == 0
    assert not word_keys([""]).any()
    assert len(frequent_keys([word_keys([""])], 1, 5)[0]) == 0


def test_frequent_keys_are_counted_found_and_summed():
    random = np.random.default_rng(0)
    keys = (random.zipf(1.5, (3000, 5)) - 1).astype(np.uint64)
    keys[:, 1:] = joined(keys[:, 1:], keys[:, 1:])  # the first column's keys stay crowded together
    truth = Counter(keys[keys > 0].tolist())
    known, counts = frequent_keys(np.split(keys, 3), least=3, most=10**6)
    assert dict(zip(known.tolist(), counts.tolist(), strict=True)) == {key: n for key, n in truth.items() if n >= 3}
    assert frequent_keys([keys], least=1, most=2)[0].tolist() == sorted(key for key, _ in truth.most_common(2))

    table = random.normal(size=(len(known) + 1, 40)).astype(np.float32)
    table[0] = 0
    vectors = dict(zip(known.tolist(), table[1:], strict=True))
    expected = [sum(vectors.get(key, table[0]) for key in row) for row in keys.tolist()]
    np.testing.assert_allclose(summed(table, FeatureIndex(known).ids(keys)), expected, atol=1e-5)
