"""Finding the stretches of a text that are copied from the corpus, by binary search in the n-gram index."""

import codecs
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from charlm.kinds.language.runtime import Runtime
from charlm.layers.counts_reference import MATCH_LIMIT, Text
from charlm.layers.index import Index, id_type, sort_places
from charlm.text.tokenizers import EOS, UNK, Tokenizer
from charlm.text.tokenizers.char import CharTokenizer

_BLOCK_TOKENS = 2**18
_FINDERS: "WeakKeyDictionary[Runtime, CopyFinder]" = WeakKeyDictionary()


def copy_finder(runtime: Runtime) -> "CopyFinder | None":
    """None for a model without an index. Each model keeps its own, because making one can take seconds."""
    if not (index := runtime.network.inputs.index) or not len(index.order):
        return None
    return _FINDERS.setdefault(runtime, CopyFinder(runtime, index))


class SuffixArray:
    """A corpus's ids, and its places sorted by the `MATCH_LIMIT` ids before them, the latest first."""

    def __init__(self, text: Text, order: NDArray[np.int32]) -> None:
        self._text, self._order, self._width = text, order, text.itemsize
        self._bytes, self._places = text.view(np.uint8).data, order.view(np.uint8).data.cast("i")

    def match_length(self, ids: Sequence[int]) -> int:
        """How many of the last `ids`, up to `MATCH_LIMIT`, are in the corpus in that order."""
        wanted = self._key_of(ids)
        row, number, longest = bisect_left(self._places, wanted, key=self._key_at), int.from_bytes(wanted), 0
        for place in self._places[max(row - 1, 0) : row + 1]:
            differing_bits = (int.from_bytes(self._key_at(place)[: len(wanted)]) ^ number).bit_length()
            longest = max(longest, (8 * len(wanted) - differing_bits) // (8 * self._width))
        return longest

    def holds(self, ids: Sequence[int]) -> bool:
        """Whether the corpus has all of `ids` in that order."""
        if (length := self.match_length(ids)) < MATCH_LIMIT or length == len(ids):
            return length == len(ids)
        # The sort order says nothing about the earlier ids, so every place that fits so far is compared.
        wanted = self._key_of(ids)
        first, end = (search(self._places, wanted, key=self._key_at) for search in (bisect_left, bisect_right))
        places, done = self._order[first:end], MATCH_LIMIT
        while len(places) and done < len(ids):
            backs = np.arange(done, min(len(ids), done + max(1, _BLOCK_TOKENS // len(places))))
            theirs = self._text.take(places[:, None] - 1 - backs, mode="clip")
            places, done = places[(theirs == np.take(ids, -1 - backs)).all(axis=1)], done + len(backs)
        return bool(len(places))

    def _key_of(self, ids: Sequence[int]) -> bytes:
        # Reversing little-endian ids byte by byte gives the latest first, each with its high byte first.
        return array(self._text.dtype.char, ids[-MATCH_LIMIT:]).tobytes()[::-1]

    def _key_at(self, place: int) -> bytes:
        return self._bytes[(place - MATCH_LIMIT) * self._width : place * self._width].tobytes()[::-1]


class CopyFinder:
    """Searches a model's index by characters, whatever its tokens are. Threads can share it."""

    def __init__(self, runtime: Runtime, index: Index) -> None:
        self._tokenizer, self._separator, self._index = runtime.tokenizer, runtime.separator, index

    def holds(self, text: str) -> bool:
        """Whether the corpus has all of `text`. A line break at either end may be half of a paragraph break."""
        if self._separator != "\n":
            text = text.strip("\n") or text
        return self._spelled[0].holds(self._encode(self._split(text)))

    def longest(self, text: str) -> str:
        """The first of the longest stretches of `text` that the corpus has."""
        suffixes, ids = self._spelled[0], self._encode(units := self._split(text))
        best, best_end, end = 0, 0, 1
        while end <= len(ids):
            stretch = ids[end - best - 1 : end]
            length = suffixes.match_length(stretch)
            if length > best or (length == MATCH_LIMIT and suffixes.holds(stretch)):
                best, best_end, end = best + 1, end, end + 1
            else:
                # A longer copy has to start after the character that did not match.
                end += 1 if length == MATCH_LIMIT else best + 1 - length
        return "".join(units[best_end - best : best_end])

    def _split(self, text: str) -> Sequence[str]:
        """Characters, except that the break between two paragraphs is one unit, as it is in the index."""
        return text if self._separator == "\n" else re.findall(f"{self._separator}|.", text, re.DOTALL)

    def _encode(self, units: Sequence[str]) -> list[int]:
        ids = self._spelled[1]
        return [ids.get(unit, UNK) for unit in units]

    @cached_property
    def _spelled(self) -> tuple[SuffixArray, dict[str, int]]:
        """An index of the corpus's characters, and their ids. That of a word or piece model has to be made first."""
        tokenizer, text, order = self._tokenizer, self._index.text, self._index.order
        if not tokenizer.by_character:
            tokenizer, text = _as_characters(tokenizer, text[MATCH_LIMIT:])
            sort_places(text, order := np.empty(len(text) - MATCH_LIMIT, np.int32), 1, lambda done: None)
        ids = {piece.decode(): token for token, piece in enumerate(tokenizer.pieces) if token > UNK}
        return SuffixArray(text, order), ids | {self._separator: EOS}


def _as_characters(tokenizer: Tokenizer, ids: Text) -> tuple[Tokenizer, Text]:
    """The same text under a character tokenizer, padded as an index's text is."""
    # No text holds a zero byte or a carriage return, so they can stand for EOS and UNK.
    pieces = [b"\0", b"\r", *tokenizer.pieces[UNK + 1 :]]
    spellings, words = np.array(pieces + [b" " + piece for piece in pieces], object), np.array(tokenizer.words)
    decoder, blocks = codecs.getincrementaldecoder("utf-8")("ignore"), []
    for start in range(0, len(ids), _BLOCK_TOKENS):
        block = ids[start : start + _BLOCK_TOKENS].astype(np.int64).clip(max=tokenizer.size - 1)
        is_spaced = words[block] & words.take(np.append(ids[start - 1] if start else EOS, block[:-1]), mode="clip")
        blocks.append(decoder.decode(b"".join(spellings[block + len(pieces) * is_spaced])))
    characters = CharTokenizer(sorted(set().union(*blocks) - {"\0", "\r"}))
    kind = id_type(characters.size)
    encoded = [characters.encode(block.split("\0")).ids[:-1].astype(kind) for block in blocks]
    return characters, np.concatenate([np.full(MATCH_LIMIT, EOS, kind), *encoded])
