"""The corpus's words, counted in the n-gram index of a character model.

Such a model gives a made-up word like "tlug" far more probability than new words have in a large corpus.
`correct` makes up for that with a penalty.
"""

import math
import re
from bisect import bisect_left, bisect_right
from functools import lru_cache

import numpy as np

from charlm.kinds.language.copying import SuffixArray
from charlm.kinds.language.runtime import Runtime
from charlm.layers.index import Index
from charlm.text.tokenizers import UNK, Tokenizer

_SAMPLED_WORDS, _SAMPLED_CHARACTERS = 800, 32
_USUAL_NEW_SHARE = 0.1  # where this share of the words is new, a word's absence from the corpus says nothing
_MOST_WEIGHT = 5.0  # in nats
_COMMON_EVERY, _LEAST_COMMON_COUNT = 6000, 64  # a common word occurs at least once in so many characters
_RARITY = 0.1  # of the weight, for each nat by which a proposed word falls short of being common
_CACHED_WORDS = 2**14


def lexicon_of(runtime: Runtime) -> "Lexicon | None":
    """None without an index of characters, or where it is too small to know most words."""
    if not (runtime.tokenizer.by_character and (index := runtime.network.inputs.index) and len(index.order)):
        return None
    lexicon = Lexicon(index, runtime.tokenizer)
    return lexicon if lexicon.weight > 0 else None


class Lexicon(SuffixArray):
    def __init__(self, index: Index, tokenizer: Tokenizer) -> None:
        super().__init__(index.text, index.order)
        self._ids = {piece.decode(): token for token, piece in enumerate(tokenizer.pieces) if token > UNK}
        self._common_count = max(_LEAST_COMMON_COUNT, len(index.text) // _COMMON_EVERY)
        self.count = lru_cache(_CACHED_WORDS)(self._count)
        # By Good and Turing, the share of new words is that of the words that occur once.
        starts = np.linspace(0, len(index.text), _SAMPLED_WORDS, endpoint=False, dtype=int).tolist()
        stretches = (index.text[start:][:_SAMPLED_CHARACTERS].clip(max=tokenizer.size - 1) for start in starts)
        found = (re.search(r" ([^\W\d]+) ", tokenizer.decode(stretch.tolist())) for stretch in stretches)
        counts = [self.count(word[1]) for word in found if word]
        new_share = (counts.count(1) + 1) / (len(counts) + 1)
        self.weight = min(_MOST_WEIGHT, 2 * math.log(_USUAL_NEW_SHARE / new_share))

    def penalty(self, word: str, is_respelt: bool = False, may_be_name: bool = True) -> float:
        """In nats, for a word that the corpus lacks or nearly lacks. A respelt word pays more, and for being rare."""
        # The first letter's case does not make another word.
        small = word.lower() if word.isupper() else word[0].lower() + word[1:]
        if may_be_name and ((word != small and small.islower()) or re.search(r"[\d'’]", word)):
            return 0.0  # a name, a number or an elision may well be new
        count = self.count(small) or self.count(word)
        newness, rarity = 1 / (1 + 2 * count), math.log((self._common_count + 1) / (count + 1))
        return self.weight * (2 * newness + _RARITY * rarity if is_respelt else newness)

    def _count(self, word: str) -> int:
        """How often a word stands between two spaces, up to the count of a common word."""
        wanted = self._key_of([self._ids.get(character, UNK) for character in f" {word} "])
        first = bisect_left(self._places, wanted, key=self._key_at)
        last = min(first + self._common_count, len(self._places))
        return bisect_right(self._places, wanted, first, last, key=lambda at: self._key_at(at)[: len(wanted)]) - first
