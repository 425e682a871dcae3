"""The constraints as a graph over the model's tokens, and how likely each of its states is to reach the end."""

import copy
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from charlm.arrays import Doubles, Flags, Floats, Ids
from charlm.errors import OptionError
from charlm.kinds.language.constraints.automaton import DEAD, MOST_STATES, ByteAutomaton
from charlm.kinds.language.token_healing import Healing
from charlm.text.tokenizers import EOS, Tokenizer

REJECTED, ACCEPTED = 0, 1
TOO_LARGE = "The constraints are too large for this model. Use a shorter text, or smaller counts and lengths."
_MOST_CELLS = 20_000_000
_LONGEST_TOKEN = 256  # bytes

# Whether the last token was a word, then the state of each byte automaton.
_Place: TypeAlias = tuple[int, ...]
_MOST_WORK = 40_000_000  # edges times lengths
_ROW_WORK = 500  # NumPy's overhead for one length, in edges
_SETTLED = 2e-3
_CONTINUATION_BYTES = 3
_LEAST_SHARE = 1e-9


class Graph:
    """The states that tokens can reach from the prompt. EOS leads to ACCEPTED or REJECTED.

    Tokens with the same source state, target state and length in characters share an edge. `edges`
    [states, tokens] names it, and `sources`, `targets` and `lengths` describe it. A state's edges are contiguous,
    from its entry in `firsts`. `starts` holds the state after each healing of the prompt.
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


class Lookahead:
    """By state and length, the log probability under `edge_log_probs` of ending with `least` to `most` characters."""

    def __init__(self, graph: Graph, edge_log_probs: Doubles, least: int, most: int) -> None:
        self._graph, self._edge_log_probs, self._least, self._most = graph, edge_log_probs, least, most
        most_rows = _MOST_WORK // (len(graph.targets) + _ROW_WORK)
        if least + 2 >= most_rows:
            raise OptionError(TOO_LARGE)
        # Row 0 is for texts that are too long. Then come those that are too short, by length, and then the rest, by
        # the room that they have left. Far from the limit the room stops mattering, and the last row serves.
        self._table = np.full((least + 64, graph.states), -np.inf)
        self._horizon, longest = most - least, max(1, int(graph.lengths.max()))
        for room in range(most - least + 1):
            if (row := 1 + least + room) >= most_rows:
                raise OptionError(TOO_LARGE)
            if row == len(self._table):
                self._table = np.concatenate([self._table, np.full_like(self._table, -np.inf)])
            self._fill(most - room)
            if room > longest and (self._table[row] <= self._table[row - longest] + _SETTLED * longest).all():
                self._horizon = room
                break
        for length in reversed(range(least)):
            self._fill(length)

    def at(self, states: Ids, lengths: Ids) -> Doubles:
        return self._table[self._rows(lengths), states]

    def flattened(self) -> "Lookahead":
        """A copy that keeps only whether the constraints can still be met."""
        flat = copy.copy(self)
        flat._table = np.where(self._table > -np.inf, 0.0, -np.inf)
        return flat

    def _rows(self, lengths: Ids) -> Ids:
        room = np.minimum(self._most - lengths, self._horizon)
        return np.where(room < 0, 0, 1 + np.where(lengths < self._least, lengths, self._least + room))

    def _fill(self, length: int) -> None:
        graph, rows = self._graph, self._rows(length + np.arange(self._graph.lengths.max() + 1))
        row = self._table[rows[0]]
        row[ACCEPTED] = 0 if length >= self._least else -np.inf
        cells = rows[graph.lengths] * graph.states + graph.targets
        # The later bytes of a character add no length, so the row depends on itself.
        partial = ((graph.lengths == 0) & (graph.targets > ACCEPTED)).any()
        for _ in range(1 + _CONTINUATION_BYTES * partial):
            chances = np.logaddexp.reduceat(self._edge_log_probs + self._table.take(cells), graph.firsts)
            row[ACCEPTED + 1 :] = chances[ACCEPTED + 1 :]


class EdgeCounts:
    """What the model predicted in each state, averaged over the particles that were there."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._log_masses = np.full(len(graph.targets), -np.inf)
        self._visits = np.zeros(graph.states)
        self._token_masses = np.full(graph.edges.shape[1], _LEAST_SHARE)

    def add(self, states: Ids, log_weights: Doubles, log_probs: Floats) -> None:
        graph, probs = self._graph, np.exp(log_probs)
        # Weights can differ by hundreds of nats between states, so each state has its own scale.
        peaks = np.full(graph.states, -np.inf)
        np.maximum.at(peaks, states, log_weights)
        weighted = probs * np.exp(log_weights - peaks[states])[:, None]
        masses = np.bincount(graph.edges[states].ravel(), weighted.ravel(), len(graph.targets))
        with np.errstate(divide="ignore"):
            self._log_masses = np.logaddexp(self._log_masses, np.log(masses) + peaks[graph.sources])
        self._visits += np.bincount(states, minlength=graph.states)
        self._token_masses += probs.sum(axis=0)

    def log_probs(self) -> Doubles:
        """Each edge's probability. The average over all states counts as one more visit to each."""
        graph = self._graph
        shares = self._token_masses / self._token_masses.sum() + _LEAST_SHARE / len(self._token_masses)
        overall = np.zeros(len(graph.targets))
        for row in graph.edges:
            np.add.at(overall, row, shares)
        totals = np.logaddexp.reduceat(self._log_masses, graph.firsts)
        seen = np.exp(self._log_masses - np.where(self._visits > 0, totals, 0)[graph.sources])
        visits = self._visits[graph.sources]
        log_probs: Doubles = np.log((seen * visits + overall) / (visits + 1))
        return log_probs
