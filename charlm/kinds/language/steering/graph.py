"""All the constraints as one automaton over a model's tokens."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from charlm.arrays import Flags, Ids
from charlm.errors import OptionError
from charlm.kinds.language.prompts import Healing
from charlm.kinds.language.steering.compiler import MOST_STATES
from charlm.kinds.language.steering.patterns import DEAD, ByteAutomaton
from charlm.text.tokenizers import EOS, Tokenizer

REJECTED, ACCEPTED = 0, 1
TOO_LARGE = "The constraints are too large for this model. Use a shorter text, or smaller counts and lengths."
_MOST_CELLS = 20_000_000
_LONGEST_TOKEN = 256  # bytes

# Whether the last token was a word, then the state of each byte automaton.
_Place: TypeAlias = tuple[int, ...]


class Graph:
    """The states that tokens can reach from the prompt. EOS leads to ACCEPTED or REJECTED.

    Tokens that lead from one state to the same other, and add as many characters, share an edge. `edges`
    [states, tokens] names it, and `sources`, `targets` and `lengths` describe it. A state's edges are neighbours,
    from its `firsts` on. `starts` holds the state after each healing to go on from the prompt.
    """

    def __init__(
        self,
        automata: Sequence[ByteAutomaton],
        tokenizer: Tokenizer,
        allowed: Flags,
        prompt: str,
        healings: Sequence[Healing],
    ) -> None:
        self._automata, self._tokens = automata, _Spellings(tokenizer, allowed)
        self._shape = (2, *(len(automaton.table) for automaton in automata))
        self._numbers: dict[int, int] = {}
        self._keys: list[int] = []
        self._most_states = min(MOST_STATES, _MOST_CELLS // tokenizer.size)
        prompted = [automaton.after(automaton.start, prompt) for automaton in automata]
        self.starts = np.array([self._state_after(prompted, healing) for healing in healings])

        span = _LONGEST_TOKEN + 2
        rows = [np.full(tokenizer.size, state, np.int32) for state in (REJECTED, ACCEPTED)]
        codes = [np.array([state * span]) for state in (REJECTED, ACCEPTED)]
        count = len(codes)
        for key in self._keys:  # which grows as states are found
            targets, lengths = self._successors(tuple(map(int, np.unravel_index(key, self._shape))))
            found, row = np.unique(targets * span + lengths * (targets != REJECTED), return_inverse=True)
            rows.append((row + count).astype(np.int32))
            codes.append(found)
            count += len(found)
        self.states, self.edges = len(rows), np.stack(rows)
        self.targets, self.lengths = np.divmod(np.concatenate(codes), span)
        self.sources = np.repeat(np.arange(self.states), [len(found) for found in codes])
        self.firsts = self.sources.searchsorted(np.arange(self.states))

    def _state_after(self, prompted: list[int], healing: Healing) -> int:
        states = [each.after(state, healing.text) for each, state in zip(self._automata, prompted, strict=True)]
        if DEAD in states:
            return REJECTED
        return self._number(int(np.ravel_multi_index((int(healing.after_word), *states), self._shape)))

    def _number(self, key: int) -> int:
        if key not in self._numbers:
            if len(self._keys) >= self._most_states:
                raise OptionError(TOO_LARGE)
            self._numbers[key] = ACCEPTED + 1 + len(self._keys)
            self._keys.append(key)
        return self._numbers[key]

    def _successors(self, place: _Place) -> tuple[Ids, Ids]:
        """The state that each token leads to, and the characters that it adds."""
        tokens, pairs = self._tokens, list(zip(self._automata, place[1:], strict=True))
        spaced = tokens.words & bool(place[0])
        states = [tokens.walk(automaton, state, spaced) for automaton, state in pairs]
        alive = tokens.usable & np.all(np.not_equal(states, DEAD), axis=0)
        keys, which = np.unique(np.ravel_multi_index((tokens.words, *states), self._shape)[alive], return_inverse=True)
        targets = np.full(len(alive), REJECTED)
        targets[alive] = np.array([self._number(key) for key in keys.tolist()], np.int64)[which]
        targets[EOS] = ACCEPTED if all(automaton.accepting[state] for automaton, state in pairs) else REJECTED
        return targets, tokens.characters + spaced


class _Spellings:
    """The tokens' bytes, laid out so that an automaton reads all tokens at once."""

    def __init__(self, tokenizer: Tokenizer, allowed: Flags) -> None:
        pieces = [piece if len(piece) <= _LONGEST_TOKEN else b"" for piece in tokenizer.pieces]
        sizes = np.array([len(piece) for piece in pieces])
        data, starts = np.frombuffer(b"".join(pieces), np.uint8), sizes.cumsum() - sizes
        self.usable, self.words = allowed & (sizes > 0), np.array(tokenizer.words)
        self._columns = []
        # A character is counted at its first byte.
        self.characters = np.zeros(len(pieces), np.int64)
        for position in range(sizes.max()):
            tokens = np.flatnonzero(sizes > position)
            column = data[starts[tokens] + position]
            self.characters[tokens] += column & 0xC0 != 0x80
            self._columns.append((tokens, column))

    def walk(self, automaton: ByteAutomaton, state: int, spaced: Flags) -> Ids:
        states = np.where(spaced, automaton.after(state, " "), state)
        for tokens, column in self._columns:
            states[tokens] = automaton.table[states[tokens], column]
        return states
