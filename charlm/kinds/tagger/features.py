"""What the tagger sees of each token."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from charlm.arrays import Ids
from charlm.layers.features import frequent_keys, hashed_words
from charlm.text.cleaning import normalize
from charlm.text.features import Keys, distinct, joined, shifted

LEAST_EXAMPLES = 2  # a file keeps no word, and no key, that fewer examples have: it could be someone's secret
_MOST_SPELLINGS, _MOST_PAIRS = 200_000, 100_000  # features
_COUNTED_TOKENS = 2**17
_LOWER, _SHAPE = 0, 2  # their columns in `word_keys`
_NEXT = np.uint64(1)  # tells a pair's first word from its second


class TokenFeatures(NamedTuple):
    """Of sentences laid end to end. What depends on spelling alone is worked out once for each distinct word."""

    of_words: Keys
    words: Ids  # each token's row of `of_words`
    of_tokens: Keys  # pairs with a neighbour
    lengths: Ids


def features_of(sentences: Sequence[Sequence[str]], recase: Callable[[str], str] = str) -> TokenFeatures:
    lengths = np.array([len(sentence) for sentence in sentences], np.int64)
    spellings, words = distinct(chain.from_iterable(sentences))
    of_words = hashed_words([normalize(recase(spelling)) for spelling in spellings])
    lower, shapes = of_words[words, _LOWER], of_words[words, _SHAPE]
    before = [joined(shifted(keys, lengths, -1), keys) for keys in (shapes, lower)]
    after = joined(joined(_NEXT, lower), shifted(lower, lengths, 1))
    return TokenFeatures(of_words, words, np.stack([*before, after], axis=1), lengths)


def shared_keys(sentences: Sequence[Sequence[str]], looks_ahead: bool) -> Keys:
    """The keys that several of the sentences have. Only with `looks_ahead` are pairs with the next word among them."""
    features = features_of(sentences)
    owners = np.arange(len(sentences)).repeat(features.lengths)
    bounds = np.unique(np.append(np.searchsorted(owners, owners[::_COUNTED_TOKENS]), len(owners)))

    def once_in_each(keys_of: Callable[[slice], Keys]) -> Iterator[Keys]:
        for start, end in pairwise(bounds):
            keys = keys_of(slice(start, end))
            owned = joined(owners[start:end, None].astype(np.uint64) + np.uint64(1), keys)
            yield keys.ravel()[np.unique(owned, return_index=True)[1]]

    spellings = once_in_each(lambda run: features.of_words[features.words[run]])
    pairs = once_in_each(lambda run: features.of_tokens[run, : None if looks_ahead else -1])
    return np.union1d(
        frequent_keys(spellings, LEAST_EXAMPLES, _MOST_SPELLINGS)[0],
        frequent_keys(pairs, LEAST_EXAMPLES, _MOST_PAIRS)[0],
    )
