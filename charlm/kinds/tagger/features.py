"""What the tagger sees of each token."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from charlm.arrays import Ids
from charlm.text.cleaning import normalize
from charlm.text.features import Keys, distinct, joined, shifted, word_keys

_SHAPE = 2  # its column in `word_keys`


class Features(NamedTuple):
    """Of sentences laid end to end. What depends on spelling alone is worked out once for each distinct word."""

    of_words: Keys
    words: Ids  # each token's row of `of_words`
    of_tokens: Keys
    lengths: Ids


def features_of(sentences: Sequence[Sequence[str]]) -> Features:
    lengths = np.array([len(sentence) for sentence in sentences], np.int64)
    spellings, words = distinct(chain.from_iterable(sentences))
    import json
    import os

    X = json.loads(os.environ.get("X", "{}"))
    of_words = word_keys([normalize(spelling) for spelling in spellings], X.get("inner", 0))
    shapes = of_words[words, _SHAPE]
    cols = [joined(shifted(shapes, lengths, -1), shapes)]
    lower = of_words[words, 0]
    if X.get("pairs"):
        cols += [
            joined(shifted(lower, lengths, -1), lower),
            joined(joined(np.uint64(1), lower), shifted(lower, lengths, 1)),
        ]
    if X.get("pairs", 0) >= 2:
        end = np.where(of_words[words, 8] > 0, of_words[words, 8], lower)
        cols += [joined(shifted(end, lengths, -1), end), joined(joined(np.uint64(1), end), shifted(end, lengths, 1))]
    if X.get("pairs", 0) >= 3:
        cols += [
            joined(np.uint64(10 + 3 * k + by), shifted(c, lengths, by))
            for k, c in enumerate((lower, end))
            for by in (-1, 1)
        ]
    return Features(of_words, words, np.stack(cols, axis=1), lengths)
