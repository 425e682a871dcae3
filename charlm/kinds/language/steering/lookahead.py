"""An estimate of the chance that a text so far will go on to meet the constraints.

It stands a Markov chain on the graph's states in for the model. The estimate only guides the draw: the particles'
weights correct it. But it is zero exactly where the constraints can no longer be met.
"""

import copy

import numpy as np

from charlm.arrays import Doubles, Floats, Ids
from charlm.errors import OptionError
from charlm.kinds.language.steering.graph import ACCEPTED, TOO_LARGE, Graph

_MOST_WORK = 40_000_000  # edges times lengths
_ROW_WORK = 500  # NumPy's overhead for one length, in edges
_SETTLED = 2e-3
_CONTINUATION_BYTES = 3
_LEAST_SHARE = 1e-9


class Lookahead:
    """Log chances by state and length, for texts of `least` to `most` new characters, under `edge_log_probs`."""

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
        """A copy that tells only the possible from the impossible."""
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
