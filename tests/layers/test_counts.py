"""The suffix index: against sorting and counting by hand, and the C against the reference."""

import math
from collections import Counter

import numpy as np
import pytest

from charlm.layers import counts_reference
from charlm.layers.counts_reference import CLOSE, FEATURES, MATCH_LIMIT, RECENT_ALL, TALLIES, Settings
from charlm.layers.index import Index, boost, id_type, sort_places

VOCABULARIES = [5, 300, 70_000]  # ids of one, two and four bytes


def repetitive(seed, size, vocabulary):
    """Few distinct ids, with stretches copied from earlier on, so that matches of every length occur."""
    random = np.random.default_rng(seed)
    text = np.array([0, 2, vocabulary // 2 + 1, vocabulary - 1])[random.choice(4, size, p=[0.1, 0.6, 0.2, 0.1])]
    for start, to in random.integers(size - 50, size=(size // 100, 2)):
        text[to : to + 50] = text[start : start + 50].copy()
    return text.astype(id_type(vocabulary))


def indexed(tokens, settings):
    text, order = np.append(np.zeros(MATCH_LIMIT, tokens.dtype), tokens), np.empty(len(tokens), np.int32)
    sort_places(text, order, 2, lambda done: None)
    return Index(text, order, settings)


def as_dicts(followers):
    return [dict(zip(followers.tokens[a:b].tolist(), followers.features[a:b], strict=True)) for a, b in followers.spans]


def assert_same(found, expected):
    np.testing.assert_allclose(found[1], expected[1], atol=2e-5)
    for ours, theirs in zip(as_dicts(found[0]), as_dicts(expected[0]), strict=True):
        assert ours.keys() == theirs.keys()
        np.testing.assert_allclose([ours[token] for token in theirs], list(theirs.values()), atol=2e-5)


def queries(vocabulary, corpus, count=40):
    random = np.random.default_rng(3)
    text = np.append(repetitive(2, 600, vocabulary), corpus[100:200])
    ends = random.integers(1, len(text) + 1, count)
    reach = np.minimum(ends, random.choice([1, 2, 5, 1000], count))
    return random.normal(size=(vocabulary, 7)).astype(np.float32), text, ends, reach


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_places_are_sorted_by_their_contexts(vocabulary):
    index = indexed(repetitive(0, 1500, vocabulary), Settings(8, 0, 0, 1, 0))
    text = index.text.tolist()
    expected = sorted(range(MATCH_LIMIT, len(text)), key=lambda place: text[place - MATCH_LIMIT : place][::-1])
    assert index.order.tolist() == counts_reference.sorted_places(index.text).tolist() == expected


def test_a_bucket_too_large_to_key_is_sorted_where_it_lies():
    tokens = np.full(2**20 + 2**15, 2, np.uint8)
    tokens[::997] = 3
    index = indexed(tokens, Settings(8, 0, 0, 1, 0))
    assert np.array_equal(np.sort(index.order), MATCH_LIMIT + np.arange(len(tokens)))
    pairs = index.order[np.arange(0, len(tokens) - 1, 499)[:, None] + np.arange(2)].tolist()
    for pair in pairs:
        first, second = ((index.text[place - MATCH_LIMIT : place][::-1].tolist(), place) for place in pair)
        assert first < second


def test_the_longest_matches_the_branches_and_the_recent_text_are_counted_as_by_hand():
    corpus = repetitive(1, 60, 5)
    index = indexed(corpus, Settings(128, 50, 1, 1, 0, kneser_ney=True))
    embedding, text, ends, reach = queries(5, corpus)

    def shared(tokens, place, end, most):
        return next((n for n in range(most) if tokens[place - 1 - n] != text[end - 1 - n]), most)

    for found, end, known in zip(as_dicts(index.tally(embedding, text, ends, reach)[0]), ends, reach, strict=True):
        lengths = {place: shared(index.text, place, end, min(known, MATCH_LIMIT)) for place in index.order.tolist()}
        longest = Counter(index.text[place] for place, n in lengths.items() if n == max(lengths.values()))
        # A whole match counts by itself, and another once for each token at which it parts from the context.
        branches = {
            (index.text[place], n, place if n == min(known, MATCH_LIMIT) else index.text[place - n - 1])
            for place, n in lengths.items()
        }
        close, recent = Counter(), Counter()
        for token, n, _ in branches:
            close[token] += math.exp(0.7 * (n - max(lengths.values())))
        for place in range(end - min(known, 50) + 1, end):
            recent[text[place]] += (text[place - 1] == text[end - 1]) * 32 / (32 + end - 1 - place)
        for token, features in found.items():
            assert features[0] == pytest.approx(math.log(1 + 4 * longest[token]), abs=1e-5)
            assert features[TALLIES] == pytest.approx(longest[token] / (longest.total() + 0.3), abs=1e-5)
            assert features[CLOSE] == pytest.approx(math.log(1 + 4 * close[token]), abs=1e-5)
            assert features[RECENT_ALL] == pytest.approx(math.log(1 + 4 * recent[token]), abs=1e-5)
        assert found.keys() >= (longest + recent).keys()


@pytest.mark.parametrize("hiding", [False, True])
@pytest.mark.parametrize(
    "settings", [Settings(16, 600, 0, 2, 7), Settings(41, 100, 2, 1, 5, True), Settings(0, 40, 3, 1, 4, True)]
)
@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_the_kernels_equal_the_reference(path, vocabulary, settings, hiding):
    corpus = repetitive(1, 1200, vocabulary)
    index, asked = indexed(corpus, settings), queries(vocabulary, corpus)
    hidden = np.sort(np.random.default_rng(4).integers(1300, size=(40, 2))) if hiding else None
    found = index.tally(*asked, hidden, threads=2)
    assert_same(found, counts_reference.tally(index.text, index.order, settings, *asked, hidden))

    gains = np.random.default_rng(5).normal(size=(40, FEATURES)).astype(np.float32)
    logits, expected = np.zeros((2, 40, vocabulary), np.float32)
    boost(logits, gains, found[0])
    counts_reference.boost(expected, gains, found[0])
    assert expected.any() and np.allclose(logits, expected, atol=1e-4)


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_a_context_gets_the_same_bits_alone_and_among_the_steps_of_rows(path, vocabulary):
    corpus = repetitive(1, 700, vocabulary)
    index, (embedding, text, *_) = indexed(corpus, Settings(16, 150, 1, 1, 7)), queries(vocabulary, corpus)
    ends = (np.arange(1, 8)[:, None] + [0, 300, 90, 650, 61]).ravel()
    together, mixed = index.tally(embedding, text, ends, ends)
    for at, expected in enumerate(as_dicts(together)):
        alone = index.tally(embedding, text, ends[at : at + 1], ends[at : at + 1])
        np.testing.assert_equal((as_dicts(alone[0])[0], alone[1][0]), (expected, mixed[at]))


def test_hiding_nothing_changes_nothing_and_hidden_places_are_as_if_absent():
    corpus, settings = repetitive(1, 120, 5), Settings(32, 0, 0, 1, 4)
    whole, asked = indexed(repetitive(1, 1200, 5), settings), queries(5, corpus)
    assert_same(whole.tally(*asked, np.zeros((40, 2), np.int64)), whole.tally(*asked))
    hidden = np.tile([MATCH_LIMIT + 80, MATCH_LIMIT + 120], (40, 1))
    assert_same(indexed(corpus, settings).tally(*asked, hidden), indexed(corpus[:80], settings).tally(*asked))


def test_wild_places_and_ids_in_a_file_are_clipped():
    corpus, settings = repetitive(1, 300, 5), Settings(16, 0, 0, 1, 4)
    index = indexed(corpus, settings)
    index.order[::3], index.order[1::7], index.text[::5] = 2**31 - 1, -5, 200
    followers, mixed = index.tally(*queries(5, corpus))
    assert np.isfinite(mixed).all() and followers.tokens[followers.entries()[0]].max() < 5
