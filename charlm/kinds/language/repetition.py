"""The repetition penalty, which keeps samples below temperature 1 from looping and from copying the corpus.

A low temperature favours the token that followed the same context before, and each such token lengthens the match.
So a word that would extend a long match, in the text written so far or in the corpus, loses some log probability.
Two rules keep the text well formed. The penalty falls on the start of a word, so no word is bent into a made-up one.
And the replacement comes from the model's nucleus, so a template that the model is sure of goes on unchanged.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from charlm.arrays import Flags, Floats
from charlm.kinds.language.config import CorpusFacts
from charlm.kinds.language.copying import SuffixArray, copy_finder
from charlm.kinds.language.options import SampleOptions
from charlm.kinds.language.runtime import Runtime
from charlm.layers.counts_reference import MATCH_LIMIT
from charlm.text.tokenizers import EOS

# A match of this many characters is free. Each one more costs `_SLOPE` nats.
_FREE_REPEAT, _FREE_COPY, _FREE_FROM_PROMPT = 6, 20, 32
_SLOPE, _LONG_MATCH_NATS = 0.5, 5.0
_NUCLEUS = 0.95
_WINDOW, _LONGEST_MATCH = 2048, 64  # characters
# The cache soon makes the model sure of a loop, so one of this many characters is ended whatever the model says.
# A row of dashes or digits may fill a line, unless the model gave the row a chance of under `_STRAY_ROW`.
_SHORT_LOOP, _LONG_LOOP, _STRAY_ROW = 24, 81, math.log(0.5)
_WORD_LOOP_NATS, _ROW_LOOP_NATS, _ENDING_NATS = 1000, 2000, 100
_STRAY_PIECE_NATS = 1.0  # for a piece that lengthens a word which the model expects to end
_ROOM_FOR_A_WORD = 10  # characters before --max-copy is reached
_LONGEST_WORD = 24  # after this many letters, as in DNA, any place counts as the start of a word
_FIRST_UNSPACED = "\u2e80"  # Chinese, Japanese and Korean characters are each a syllable or a word
_LONGEST_ENTRY, _MEAN_ENTRY = 100, 16


class Tail(NamedTuple):
    """The end of one sample's new text."""

    text: str
    ids: tuple[int, ...]
    after_word: bool
    is_in_match: bool = False  # its last token extended a long match, in spite of the penalty
    row_log_prob: float = 0.0  # of the row of equal characters that the text ends in, given its first


def is_list(corpus: CorpusFacts) -> bool:
    """Whether the corpus holds short entries, such as names, which have no room for a loop."""
    return corpus.longest <= _LONGEST_ENTRY and corpus.characters < _MEAN_ENTRY * corpus.sequences


def penalty_for(runtime: Runtime, options: SampleOptions, prompt: str) -> "RepetitionPenalty | None":
    """None where tokens are drawn as the model predicts them."""
    is_cold = options.temperature < 1 and not options.exact
    if (is_cold or options.max_copy) and (options.length or not is_list(runtime.stored.corpus)):
        return RepetitionPenalty(runtime, options, prompt, is_cold)
    return None


class RepetitionPenalty:
    """The penalty for one request. It remembers the latest samples, so that they do not repeat each other.

    Unless `is_cold`, all that it does is to end a copy between two words before --max-copy would end it inside one.
    """

    def __init__(self, runtime: Runtime, options: SampleOptions, prompt: str, is_cold: bool) -> None:
        inputs, tokenizer = runtime.network.inputs, runtime.tokenizer
        self.temperature, self._max_copy, self._is_cold = options.temperature, options.max_copy, is_cold
        # With this share of the cache's boost taken out, dividing by the temperature leaves the boost as it was.
        self.damping = 1 - options.temperature if is_cold and inputs.shape.recent else 0.0
        # The penalty leads to rarer words, which a small model misspells more often.
        self.spelling_temperature = options.temperature**2 if is_cold else options.temperature
        self._pieces = [runtime.separator, *(piece.decode(errors="ignore") for piece in tokenizer.pieces[1:])]
        self._words, self._by_character = tokenizer.words, tokenizer.by_character
        self._copies, self._old_tables = copy_finder(runtime), runtime.network.old_tables
        self._suffixes = SuffixArray(inputs.index.text, inputs.index.order) if inputs.index and self._copies else None
        self._prompt, self._earlier = prompt[-_WINDOW:], ""

    def after(self, tail: Tail, token: int, log_prob: float, nats: float) -> Tail:
        text, ids, after_word, _, row_log_prob = tail
        piece, is_word = self._pieces[token], self._words[token]
        row_log_prob = row_log_prob + log_prob if text[-1:] == piece[-1:] else 0.0
        text += " " + piece if after_word and is_word else piece
        return Tail(text[-_WINDOW:], (*ids[1 - MATCH_LIMIT :], token), is_word, nats >= _LONG_MATCH_NATS, row_log_prob)

    def remember(self, continuation: str) -> None:
        """Have later samples avoid a finished one. Greedy samples stay the same each time."""
        if self.temperature:
            self._earlier = (self._earlier + continuation + self._pieces[EOS])[-_WINDOW:]

    def is_spelling(self, tail: Tail, logits: Floats) -> bool:
        """Whether the model is in the middle of a word, where `spelling_temperature` applies and no penalty does."""
        text = tail.text
        if tail.after_word or tail.is_in_match or not (text[-1:].isalpha() and _is_inside_word(text)):
            return False
        return self._by_character or self._pieces[logits.argmax()][:1].isalpha()

    def revise(
        self,
        tail: Tail,
        token: int,
        log_probs: Floats,
        bias: Floats,
        draw: Callable[[Floats], int],
        uniform: Callable[[], float],
    ) -> tuple[int, float]:
        """Keep a token drawn from `log_probs + bias`, or `draw` another. Gives the token and its penalty.

        This is rejection sampling, so only the tokens that come up have to be looked up.
        """
        logits = None
        penalized: dict[int, float] = {}
        while token not in penalized:
            nats = self._nats(tail, token)
            if not nats or (self.temperature and uniform() < math.exp(-nats / self.temperature)):
                return token, nats
            if logits is None:
                logits = log_probs + bias
                if nats == _ROW_LOOP_NATS:
                    logits[EOS] += _ENDING_NATS  # the model often goes back to the row after any other token
                elif nats != _WORD_LOOP_NATS:
                    logits[_outside_nucleus(logits, token)] = -np.inf
            logits[token] -= nats
            penalized[token] = nats
            token = draw(logits)
        return token, penalized[token]

    def _nats(self, tail: Tail, token: int) -> float:
        """What `token` loses."""
        text, piece = tail.text, self._pieces[token]
        if tail.after_word and self._words[token]:
            piece = " " + piece
        is_inside = (self._by_character or piece[:1].isalpha()) and _is_inside_word(text or self._prompt)
        # Where many words start alike, the choice that can end a long match falls on a later letter.
        if not piece or (is_inside and not tail.is_in_match):
            return _STRAY_PIECE_NATS if piece and self._is_cold and not self._by_character else 0.0
        # Without a prompt between them, the samples read as one text.
        before = text if self._prompt or len(text) >= _LONGEST_MATCH else self._earlier[-_LONGEST_MATCH:] + text
        before = before[-_LONGEST_MATCH:]
        # A long token is part of the repeat itself. One that opens a sequence often settles a whole heading or name.
        opens = len(piece) > 1 and text.endswith(self._pieces[EOS])
        free = 0 if opens else max(_FREE_REPEAT - len(piece) // 2, 1)
        repeated = _match_length(before, piece, text, free) if self._is_cold else 0
        if (
            repeated >= _SHORT_LOOP // 2
            and not is_inside
            and (nats := self._loop_nats(text + piece, tail.row_log_prob < _STRAY_ROW))
        ):
            return nats
        copied, most = self._copied((*tail.ids, token)), self._max_copy
        if most and copied >= max(most - _ROOM_FOR_A_WORD, most // 2):
            return _SLOPE * _LONGEST_MATCH
        if not self._is_cold:
            return 0.0
        return _SLOPE * max(
            max(repeated, _match_length(before, piece, self._earlier, free)) - free,
            _match_length(before, piece, self._prompt, _FREE_FROM_PROMPT) - _FREE_FROM_PROMPT,
            copied - len(piece) - _FREE_COPY,
            0,
        )

    def _loop_nats(self, text: str, is_stray: bool) -> float:
        """Zero unless the text ends in three turns of a loop that the corpus is not known to have."""
        probe = text[-_SHORT_LOOP // 2 :]
        period = len(text) - len(probe) - text.rfind(probe, 0, -1)
        has_letters, is_stray = any(map(str.isalpha, probe)), is_stray and period == 1
        length = max(_SHORT_LOOP if has_letters or is_stray else _LONG_LOOP, 3 * period)
        if length > len(text) or text[-length:-period] != text[period - length :]:
            return 0.0
        while length < len(text) and text[-length - 1] == text[period - length - 1]:
            length += 1
        if not is_stray and self._copies and self._copies.holds(text[-length:]):
            return 0.0
        # Letters with no space between them are a row too: another letter would only bend it.
        return _WORD_LOOP_NATS if has_letters and len(text[-length:].split()) > 1 else _ROW_LOOP_NATS

    def _copied(self, ids: tuple[int, ...]) -> int:
        """How many characters at the end of `ids` are in the corpus."""
        if self._suffixes:
            count = self._suffixes.match_length(ids)
        elif self._old_tables:
            count = self._old_tables.match_length(ids)
        else:
            return 0
        if self._by_character or not count:
            return count
        return sum([len(self._pieces[each]) + self._words[each] for each in ids[-count:]])


def _is_inside_word(text: str) -> bool:
    last = text[-1:]
    if not last.isalnum():
        return last in "'\u2019" and text[-2:-1].isalpha()
    return last < _FIRST_UNSPACED and not (len(text) > _LONGEST_WORD and text[-_LONGEST_WORD:].isalnum())


def _match_length(before: str, piece: str, text: str, free: int) -> int:
    """The length of the longest end of `before` that `piece` follows in `text`, or 0 unless that is over `free`."""
    if len(before) <= free or before[-free - 1 :] + piece not in text:
        return 0
    sizes = range(free + 2, len(before) + 1)
    return free + 1 + bisect_left(sizes, True, key=lambda size: before[-size:] + piece not in text)


def _outside_nucleus(logits: Floats, token: int) -> Flags:
    """All but `token` and the likeliest tokens, whose probabilities add up to `_NUCLEUS`."""
    likeliest = np.sort(logits)[::-1]
    totals = np.exp(likeliest - likeliest[0]).cumsum()
    outside: Flags = logits < likeliest[totals.searchsorted(_NUCLEUS * totals[-1])]
    outside[token] = False
    return outside
