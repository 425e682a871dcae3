"""Sequential Monte Carlo: many texts (particles) are sampled in a batch, guided toward the constraints and weighted."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from charlm.arrays import Doubles, Floats, Ids
from charlm.kinds.language.constraints.graph import ACCEPTED, EdgeCounts, Graph, Lookahead
from charlm.kinds.language.network import LanguageNetwork
from charlm.kinds.language.repetition import RepetitionPenalty, Tail
from charlm.kinds.language.token_healing import Prefill
from charlm.layers import draw

_NEGLIGIBLE = np.log(1e-3)  # of an average particle's share of the finished weight


class Ending(NamedTuple):
    """A particle that met the constraints."""

    log_weight: float
    log_prob: float
    root: int  # its ancestor among the first particles
    step: int
    row: int


@dataclass
class Sweep:
    """One run of all the particles, from the prompt to the end."""

    labels: Ids  # of each root
    healings: Ids
    endings: list[Ending] = field(default_factory=list)
    trail: list[tuple[Ids, Ids]] = field(default_factory=list)  # after each step, the rows' parents and tokens

    def tokens(self, ending: Ending) -> list[int]:
        """The tokens sampled after the healed one, without EOS."""
        tokens, row = [], ending.row
        for parents, drawn in reversed(self.trail[: ending.step]):
            tokens.append(drawn.item(row))
            row = parents.item(row)
        return tokens[::-1]


@dataclass(frozen=True)
class Particles:
    """`target` turns the model's log probabilities into the target distribution: tempered, filtered and normalized."""

    network: LanguageNetwork
    graph: Graph
    lookahead: Lookahead
    target: Callable[[Floats], Floats]
    random: np.random.Generator
    threads: int
    penalty: RepetitionPenalty | None = None

    def sweep(
        self,
        prefill: Prefill,
        first_targets: Doubles,
        size: int,
        steps: int,
        *,
        spread: bool = False,
        counts: EdgeCounts | None = None,
    ) -> Sweep:
        """Draw `size` particles for at most `steps` tokens. With `spread` they also explore unlikely texts.

        `first_targets` [labels, healings] are the target log probabilities of the first draw.
        """
        graph, lookahead = self.graph, self.lookahead
        lengths = np.array([len(healing.text) for healing in prefill.healings])
        guided = first_targets + lookahead.at(graph.starts, lengths)
        if guided.max() == -np.inf:
            return Sweep(np.empty(0, np.int64), np.empty(0, np.int64))
        sharpness = np.linspace(1e-6, 1, size)[:, None] ** 2 if spread else None
        labels, label_proposed = self._draw(np.tile(np.logaddexp.reduce(guided, axis=1), (size, 1)), sharpness)
        healings, healing_proposed = self._draw(guided[labels], sharpness)
        sweep, finished = Sweep(labels, healings), -np.inf
        tokens, state = prefill.inputs(labels, healings)
        roots, places, lengths = np.arange(size), graph.starts[healings], lengths[healings]
        log_weights = first_targets[labels, healings] - label_proposed - healing_proposed
        log_probs = prefill.healing_log_probs[labels, healings].astype(np.float64)
        penalty, chosen = None if spread else self.penalty, [prefill.healings[each] for each in healings.tolist()]
        tails = [Tail(healing.text, (), healing.after_word) for healing in chosen]

        for step in range(steps):
            outputs, state = self.network.read(tokens[None], state, self.threads)
            predicted = self.network.log_probs(outputs.flat(), self.threads)
            damped = self.network.damped(predicted, outputs.flat(), penalty.damping) if penalty else predicted
            targets, rows = self.target(damped), np.arange(len(tokens))
            if counts:
                counts.add(places, log_weights, targets)
            chances = self._chances(places, lengths)
            tokens, proposed = self._draw(targets + chances, None if sharpness is None else sharpness[roots])
            log_weights = log_weights + targets[rows, tokens] - proposed
            if penalty:
                revised, nats = self._revised(penalty, tails, tokens, damped, chances)
                # The importance weight undoes the look-ahead of the chosen token. The penalty is part of the target.
                log_weights += chances[rows, tokens] - chances[rows, revised]
                tokens = revised
            log_probs = log_probs + predicted[rows, tokens]
            edges = graph.edges[places, tokens]
            places, lengths = graph.targets[edges], lengths + graph.lengths[edges]

            for row in np.flatnonzero(places == ACCEPTED).tolist():
                sweep.endings.append(Ending(log_weights.item(row), log_probs.item(row), roots.item(row), step, row))
                finished = np.logaddexp(finished, log_weights[row])
            rows = np.flatnonzero(places > ACCEPTED)
            if not spread:
                floors = finished - np.log(size) + _NEGLIGIBLE - lookahead.at(places[rows], lengths[rows])
                rows, log_weights = self._select(rows, log_weights[rows], places[rows], floors)
            else:
                log_weights = log_weights[rows]
            if not len(rows):
                break
            state, tokens, roots = state.select(rows), tokens[rows], roots[rows]
            places, lengths, log_probs = places[rows], lengths[rows], log_probs[rows]
            sweep.trail.append((rows, tokens))
            if penalty:
                parents = [tails[row] for row in rows.tolist()]
                tails = list(map(penalty.after, parents, tokens.tolist(), predicted[rows, tokens].tolist(), nats[rows]))
        return sweep

    def _revised(
        self, penalty: RepetitionPenalty, tails: list[Tail], tokens: Ids, log_probs: Floats, chances: Floats
    ) -> tuple[Ids, Doubles]:
        """Each row's token under the repetition penalty, and what it lost. It can still meet the constraints."""
        temperature, uniform = penalty.temperature, self.random.random
        # The temperature must sharpen the model's probabilities and leave the look-ahead as it is.
        rows = zip(tails, tokens.tolist(), log_probs, chances * np.float32(max(temperature, 1e-6)), strict=True)
        results = (penalty.revise(*row, lambda logits: draw(logits, temperature, uniform()), uniform) for row in rows)
        revised, nats = map(np.array, zip(*results, strict=True))
        return revised, nats

    def _chances(self, places: Ids, lengths: Ids) -> Floats:
        """The look-ahead after each token [rows, tokens], less each row's best. Tokens on one edge share the work."""
        graph = self.graph
        first, last = graph.firsts[places], np.append(graph.firsts, len(graph.targets))[places + 1] - 1
        edges = np.minimum(first[:, None] + np.arange((last - first).max() + 1), last[:, None])
        chances = self.lookahead.at(graph.targets[edges], lengths[:, None] + graph.lengths[edges])
        chances -= chances.max(axis=1, keepdims=True)
        shifts = (np.arange(len(places)) * edges.shape[1] - first).astype(np.int32)
        by_token: Floats = chances.astype(np.float32).take(graph.edges[places] + shifts[:, None])
        return by_token

    def _draw(self, logits: Floats | Doubles, sharpness: Doubles | None) -> tuple[Ids, Doubles]:
        """One column of each row, and the log probability with which it was drawn."""
        logits = logits - logits.max(axis=1, keepdims=True)
        if sharpness is not None:
            logits = logits * sharpness
        weights = np.exp(logits)
        uniforms = self.random.random(len(logits)).tolist()
        picks = np.array(
            [draw(row, 1.0, uniform) for row, uniform in zip(logits.astype(np.float32), uniforms, strict=True)]
        )
        return picks, logits[np.arange(len(picks)), picks].astype(np.float64) - np.log(weights.sum(axis=1))

    def _select(self, rows: Ids, log_weights: Doubles, places: Ids, floors: Doubles) -> tuple[Ids, Doubles]:
        """Resample: the surviving rows and their weights, which stay unbiased."""
        # A particle below the floor survives with probability weight / floor, and then has the floor's weight.
        lucky = np.log1p(-self.random.random(len(rows))) <= log_weights - floors
        order = np.flatnonzero(lucky)[np.argsort(places[lucky], kind="stable")]
        rows, log_weights, places = rows[order], np.maximum(log_weights, floors)[order], places[order]
        if not len(rows):
            return rows, log_weights
        # Particles compete only within a state, so an error in the look-ahead cannot wipe out a whole state.
        _, firsts, sizes = np.unique(places, return_index=True, return_counts=True)
        means = np.repeat(np.logaddexp.reduceat(log_weights, firsts) - np.log(sizes), sizes)
        shares = np.exp(log_weights - means)
        if (shares**2).mean() < 2:
            return rows, log_weights
        marks = np.arange(len(rows)) + self.random.uniform(1e-6, 1 - 1e-6)
        return rows[shares.cumsum().searchsorted(marks).clip(max=len(rows) - 1)], means
