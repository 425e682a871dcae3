"""Incremental scoring, as for a beam search: `start`, `advance` and `finish`.

More text can change the last tokens, as "t" does after "ca". So a state keeps its last few tokens open, with the
position before each. A step tokenizes their text again with the new text, and continues from the last unchanged token.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from charlm.errors import CharlmError
from charlm.kinds.language.likelihood import with_ending
from charlm.kinds.language.options import Conditions
from charlm.kinds.language.prefill import Position, predict_all
from charlm.kinds.language.runtime import Runtime
from charlm.text.cleaning import clean_prompt
from charlm.text.tokenizers import EOS, UNK, Encoded

_OPEN_TOKENS = 8
_LONG_STEP = 32  # from this many tokens on, one pass over them all is quicker than a call for each
_KEY_FACTOR, _KEY_MODULUS = 0x5851F42D4C957F2D14057B7EF767814F, 2**127 - 1


class Stop(NamedTuple):
    """A position, and a hash of all the tokens that led to it."""

    position: Position
    key: int


@dataclass(frozen=True, slots=True, order=True)
class TextState:
    """What a model has read so far. It never changes. Two states are equal if they have read the same."""

    model: int = field(repr=False)
    key: int = field(repr=False)
    text: str  # of the open tokens, and any space after them
    tokens: list[int] = field(default_factory=list, compare=False, repr=False)
    stops: tuple[Stop, ...] = field(default=(), compare=False, repr=False)  # before each open token, then after all
    spelling: float = field(default=0.0, compare=False, repr=False)  # of the unknown open tokens
    neutral: bool = field(default=False, compare=False, repr=False)  # no text has come since a start with no BOS

    @property
    def log_prob(self) -> float:
        """Of the text so far, up to a constant that cancels between a state and its successors."""
        return self.stops[-1].position.log_prob + self.spelling

    def kept(self, tokens: Sequence[int]) -> int:
        """The length of the common prefix of the open tokens and `tokens`."""
        differing = (count for count, (old, new) in enumerate(zip(self.tokens, tokens, strict=False)) if old != new)
        return next(differing, min(len(self.tokens), len(tokens)))


@dataclass(slots=True)
class _Walk:
    """One `advance` in progress: `stops` has the positions along `tokens`, up to before `tokens[reached]`."""

    encoded: Encoded
    tokens: list[int]
    space: str
    stops: list[Stop]
    reached: int


class IncrementalScorer:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._network, self._tokenizer = runtime, runtime.network, runtime.tokenizer
        self._model = zlib.crc32(runtime.stored.tensors["output_bias"].tobytes())  # an id that survives pickling
        # Texts with a common prefix share its positions, for as long as any state refers to them.
        self._positions: WeakValueDictionary[int, Position] = WeakValueDictionary()

    def start(self, conditions: Conditions) -> TextState:
        runtime, label, bos = self._runtime, conditions.label, conditions.bos
        *finished, last = runtime.sequences(runtime.prompt(conditions.context, "context"))
        if finished and not runtime.stored.corpus.carry:
            finished, bos = [], True
        position = runtime.start(label, bos)
        key = _extended(1, [bos, 0 if label is None else 1 + runtime.label_index(label)])
        if finished:
            ids = self._tokenizer.encode(finished).ids
            position, key = position.given(self._network, ids), _extended(key, ids.tolist())
        neutral = not bos and not finished
        stop = Stop(self._positions.setdefault(key, position), key)
        state = TextState(self._model, key, self._word_start if neutral else "", stops=(stop,), neutral=neutral)
        return self.advance([state], [last], conditions.thread_count)[1][0]

    def advance(
        self, states: Sequence[TextState], texts: Sequence[str], threads: int
    ) -> tuple[list[float], list[TextState]]:
        """Each text's log probability after its state, and the states after them."""
        walks = [self._walk(state, self.joined(state, text)) for state, text in zip(states, texts, strict=True)]
        self._complete(walks, threads)
        log_probs, reached = [], []
        for state, text, walk in zip(states, texts, walks, strict=True):
            log_probs.append(self._gain(state, walk))
            reached.append(self._state_after(walk) if text else state)
        return log_probs, reached

    def finish(self, states: Sequence[TextState], threads: int) -> list[float]:
        """As in `score`, whitespace at the end does not count, and a paragraph model can end in a line break."""
        walks = [self._walk(state, self.joined(state, "").rstrip()) for state in states]
        self._complete(walks, threads)
        positions = [walk.stops[-1].position for walk in walks]
        predict_all(self._network, list(dict.fromkeys(positions)), threads)
        ending, log_probs = self._runtime.other_ending("line"), []
        for state, walk, position in zip(states, walks, positions, strict=True):
            ends = with_ending(position.predict(self._network).log_probs, ending)[:, EOS]
            log_probs.append(self._gain(state, walk) + float(position.mixed(ends)))
        return log_probs

    def joined(self, state: TextState, text: str) -> str:
        """The text of a state's open tokens, then `text`."""
        if not isinstance(state, TextState):
            raise CharlmError(f"Expected a state from model.start or model.advance, not {type(state).__name__}.")
        if state.model != self._model:
            raise CharlmError("This state comes from another model. Begin with this model's start().")
        text, is_word = clean_prompt(text), self._tokenizer.is_word
        if state.neutral:
            text = text.removeprefix(" ")
        elif state.text[-1:].strip() and text[:1].strip() and is_word(state.text[-1]) and is_word(text[0]):
            text = " " + text  # a word model cannot extend the previous word
        return self._runtime.as_read(clean_prompt(state.text + text))

    @cached_property
    def _word_start(self) -> str:
        """The prefix of a word in mid-sentence: a space, if tokens include spaces and the script uses them."""
        pieces = self._tokenizer.pieces
        spaced = sum(piece[:1] == b" " and len(piece) > 1 for piece in pieces)
        learnt = sum(len(piece) > 1 for piece in pieces[UNK + 1 :])
        return " " if self._tokenizer.has_bytes and spaced > learnt / 10 else ""

    def _walk(self, state: TextState, text: str) -> _Walk:
        encoded, space = self._runtime.encode_open(text)
        tokens = encoded.ids[:-1].tolist()
        kept = state.kept(tokens)
        return _Walk(encoded, tokens, space, list(state.stops[: kept + 1]), kept)

    def _complete(self, walks: Sequence[_Walk], threads: int) -> None:
        """Read the remaining tokens of all walks, in batches."""
        network = self._network
        for walk in walks:
            if len(walk.tokens) - walk.reached >= _LONG_STEP:
                (position, key), closed = walk.stops[-1], slice(walk.reached, len(walk.tokens) - _OPEN_TOKENS)
                position = position.scored(network, walk.encoded.ids[closed], threads)
                walk.stops, walk.reached = [Stop(position, _extended(key, walk.tokens[closed]))], closed.stop
        while walks := [walk for walk in walks if walk.reached < len(walk.tokens)]:
            if len(walks) > 1:
                predict_all(network, list(dict.fromkeys(walk.stops[-1].position for walk in walks)), threads)
            for walk in walks:
                (position, key), token = walk.stops[-1], walk.tokens[walk.reached]
                key = _extended(key, [token])
                if (known := self._positions.get(key)) is None:
                    known = self._positions[key] = position.after(network, token)
                walk.stops.append(Stop(known, key))
                walk.reached += 1

    def _gain(self, state: TextState, walk: _Walk) -> float:
        return walk.stops[-1].position.log_prob + self._spelling(walk.encoded.unknown) - state.log_prob

    def _state_after(self, walk: _Walk) -> TextState:
        tokens = walk.tokens[-_OPEN_TOKENS:]
        pieces = self._tokenizer.pieces
        while tokens and _continues_character(pieces[tokens[0]]):
            del tokens[0]
        unknown = walk.encoded.unknown[len(walk.encoded.unknown) - tokens.count(UNK) :]
        text = b"".join(self._tokenizer.surfaces(Encoded(np.array(tokens, np.int32), unknown))).decode()
        stops = tuple(walk.stops[-len(tokens) - 1 :])
        return TextState(self._model, stops[-1].key, text + walk.space, tokens, stops, self._spelling(unknown))

    def _spelling(self, unknown: Sequence[str]) -> float:
        return sum(map(self._tokenizer.spelling_log_prob, unknown))


def _extended(key: int, tokens: Sequence[int]) -> int:
    for token in tokens:
        key = (key * _KEY_FACTOR + token + 1) % _KEY_MODULUS
    return key


def _continues_character(piece: bytes) -> bool:
    return 0x80 <= piece[0] < 0xC0
