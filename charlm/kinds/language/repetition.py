"""The repetition penalty, which keeps samples below temperature 1 from looping and from copying the corpus.

A low temperature favours the token that followed the same context before, and each such token lengthens the match.
So a word that would extend a long match, in the text written so far or in the corpus, loses some log probability.
Two rules keep the text well formed. Only the start of a word is penalized, so no word is bent into a made-up one.
And the replacement comes from the model's nucleus, so a template that the model is sure of goes on unchanged.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from charlm.arrays import Flags, Floats
from charlm.kinds.language.copying import SuffixArray
from charlm.kinds.language.options import SampleOptions
from charlm.kinds.language.positions import Reader
from charlm.layers.counts.reference import MATCH_LIMIT
from charlm.text.tokenizers import EOS

# A match of this many characters is free. Each one more costs `_SLOPE` nats.
_FREE_REPEAT, _FREE_COPY, _FREE_FROM_PROMPT = 6, 20, 32
_SLOPE = 0.5
_NUCLEUS = 0.95
_WINDOW, _LONGEST_MATCH = 2048, 64  # characters
_LONGEST_WORD = 24  # after this many letters, as in DNA, any place counts as the start of a word
_FIRST_UNSPACED = "\u0e00"  # from Thai on come the scripts that have no spaces, or a syllable in each character
# The cache soon makes the model sure of a loop, so one of this many characters is ended whatever the model says.
_RUNAWAY_WORDS, _RUNAWAY_OTHER, _RUNAWAY_NATS = 24, 160, 1e4
_LONGEST_ENTRY, _MEAN_ENTRY = 100, 16
_ROOM_FOR_A_WORD = 10


class Tail(NamedTuple):
    """The end of one sample's new text."""

    text: str
    ids: tuple[int, ...]
    after_word: bool


def is_list(reader: Reader) -> bool:
    """Whether the corpus holds short entries, such as names, which have no room for a loop."""
    corpus = reader.parts.corpus
    return corpus.longest <= _LONGEST_ENTRY and corpus.characters < _MEAN_ENTRY * corpus.sequences


def penalty_for(reader: Reader, options: SampleOptions, prompt: str) -> "RepetitionPenalty | None":
    """None where tokens are drawn as the model predicts them."""
    if (_is_cold(options) or options.max_copy) and (options.length or not is_list(reader)):
        return RepetitionPenalty(reader, options, prompt)
    return None


def _is_cold(options: SampleOptions) -> bool:
    return options.temperature < 1 and not options.exact


class RepetitionPenalty:
    """The penalty for one request. It remembers the latest samples, so that they do not repeat each other."""

    def __init__(self, reader: Reader, options: SampleOptions, prompt: str) -> None:
        inputs, self._tokenizer = reader.network.inputs, reader.tokenizer
        self.temperature, self._max_copy, self._is_cold = options.temperature, options.max_copy, _is_cold(options)
        self._pieces = [piece.decode(errors="ignore") for piece in self._tokenizer.pieces]
        self._pieces[EOS], self._words = reader.separator, self._tokenizer.words
        self._old_tables, self._suffixes = inputs.old_tables, None
        if inputs.index and len(inputs.index.order):
            self._suffixes = SuffixArray(inputs.index.text, inputs.index.order)
        # With this share of the cache's boost taken out, dividing by the temperature leaves the boost as it was.
        self.damping = 1 - options.temperature if self._is_cold and inputs.shape.recent else 0.0
        self._prompt, self._earlier = prompt[-_WINDOW:], ""

    def after(self, tail: Tail, token: int) -> Tail:
        text, ids, after_word = tail
        is_word = self._words[token]
        added = " " + self._pieces[token] if after_word and is_word else self._pieces[token]
        return Tail((text + added)[-_WINDOW:], (*ids[1 - MATCH_LIMIT :], token), is_word)

    def remember(self, continuation: str) -> None:
        """Have later samples avoid a finished one. Greedy samples stay the same each time."""
        if self.temperature:
            self._earlier = (self._earlier + continuation + self._pieces[EOS])[-_WINDOW:]

    def revise(
        self,
        tail: Tail,
        token: int,
        log_probs: Floats,
        bias: Floats,
        draw: Callable[[Floats], int],
        uniform: Callable[[], float],
    ) -> int:
        """Keep a token that was drawn from `log_probs + bias`, or `draw` another from the penalized logits.

        This is rejection sampling, so only the tokens that come up have to be looked up.
        """
        logits, penalized, temperature = None, set[int](), self.temperature
        while token not in penalized and (nats := self._nats(tail, token)):
            if temperature and uniform() < math.exp(-nats / temperature):
                break
            if logits is None:
                logits = log_probs + bias
                if nats < _RUNAWAY_NATS:
                    logits[_outside_nucleus(logits, token)] = -np.inf
            logits[token] -= nats
            penalized.add(token)
            token = draw(logits)
        return token

    def _nats(self, tail: Tail, token: int) -> float:
        text, piece = tail.text, self._pieces[token]
        if tail.after_word and self._words[token]:
            piece = " " + piece
        elif not piece or not self._starts_word(text or self._prompt, piece):
            return 0.0
        copied, most = self._copied((*tail.ids, token)), self._max_copy
        if most and copied >= max(most - _ROOM_FOR_A_WORD, most // 2):
            return _SLOPE * _LONGEST_MATCH
        if not self._is_cold:
            return 0.0
        # Without a prompt between them, the samples read as one text.
        before = text if self._prompt or len(text) >= _LONGEST_MATCH else self._earlier[-_LONGEST_MATCH:] + text
        before = before[-_LONGEST_MATCH:]
        repeated = _match_length(before, piece, text, _FREE_REPEAT)
        if repeated > copied and _is_runaway(text + piece):
            return _RUNAWAY_NATS
        return _SLOPE * max(
            max(repeated, _match_length(before, piece, self._earlier, _FREE_REPEAT)) - _FREE_REPEAT,
            _match_length(before, piece, self._prompt, _FREE_FROM_PROMPT) - _FREE_FROM_PROMPT,
            copied - len(piece) - _FREE_COPY,
            0,
        )

    def _starts_word(self, text: str, piece: str) -> bool:
        last = text[-1:] or " "
        if not (last.isalnum() or last in "'\u2019") or last >= _FIRST_UNSPACED:
            return True
        if piece[0] == " " and not self._tokenizer.by_character:
            return True
        return len(text) > _LONGEST_WORD and text[-_LONGEST_WORD:].isalnum()

    def _copied(self, ids: tuple[int, ...]) -> int:
        """How many characters at the end of `ids` are in the corpus."""
        if self._suffixes:
            count = self._suffixes.match_length(ids)
        elif (tables := self._old_tables) and tables.recall_orders:
            # A file of format 1 holds only the hashes of contexts of a few lengths, and none crosses an EOS.
            ids = ids[len(ids) - ids[::-1].index(EOS) :] if EOS in ids else ids
            hits = tables.hits(np.array((EOS,) * MATCH_LIMIT + ids), np.array([MATCH_LIMIT + len(ids)]))
            count = min(len(ids), max(order * bool(hit) for order, hit in zip(tables.recall_orders, hits, strict=True)))
        else:
            return 0
        if self._tokenizer.by_character or not count:
            return count
        return sum([len(self._pieces[each]) + self._words[each] for each in ids[-count:]])


def _match_length(before: str, piece: str, text: str, free: int) -> int:
    """The length of the longest end of `before` that `piece` follows in `text`, or 0 unless that is over `free`."""
    if len(before) <= free or before[-free - 1 :] + piece not in text:
        return 0
    sizes = range(free + 2, len(before) + 1)
    return free + 1 + bisect_left(sizes, True, key=lambda size: before[-size:] + piece not in text)


def _is_runaway(text: str) -> bool:
    """Whether the text ends in three turns of one loop. Rows of digits or dashes may run longer than words."""
    probe = text[-_RUNAWAY_WORDS // 2 :]
    period = len(text) - len(probe) - text.rfind(probe, 0, -1)
    least = _RUNAWAY_WORDS if any(map(str.isalpha, probe)) else _RUNAWAY_OTHER
    length = max(least, 3 * period)
    return length <= len(text) and text[-length:-period] == text[period - length :]


def _outside_nucleus(logits: Floats, token: int) -> Flags:
    """All but `token` and the likeliest tokens, whose probabilities add up to `_NUCLEUS`."""
    likeliest = np.sort(logits)[::-1]
    totals = np.exp(likeliest - likeliest[0]).cumsum()
    outside: Flags = logits < likeliest[totals.searchsorted(_NUCLEUS * totals[-1])]
    outside[token] = False
    return outside
