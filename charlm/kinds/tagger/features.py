"""What the tagger sees of each token."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from charlm.arrays import Ids
from charlm.text.cleaning import normalize
from charlm.text.features import Keys, distinct, joined, shifted, word_keys

_LOWER, _SHAPE = 0, 2  # their columns in `word_keys`
_NEXT = np.uint64(1)  # tells a pair's first word from its second


class Features(NamedTuple):
    """Of sentences laid end to end. What depends on spelling alone is worked out once for each distinct word."""

    of_words: Keys
    words: Ids  # each token's row of `of_words`
    of_tokens: Keys  # pairs with a neighbour
    lengths: Ids


def features_of(sentences: Sequence[Sequence[str]]) -> Features:
    lengths = np.array([len(sentence) for sentence in sentences], np.int64)
    spellings, words = distinct(chain.from_iterable(sentences))
    of_words = word_keys([normalize(spelling) for spelling in spellings])
    lower, shapes = of_words[words, _LOWER], of_words[words, _SHAPE]
    before = [joined(shifted(keys, lengths, -1), keys) for keys in (shapes, lower)]
    after = joined(joined(_NEXT, lower), shifted(lower, lengths, 1))
    return Features(of_words, words, np.stack([*before, after], axis=1), lengths)
