"""Constrained sampling: the model's distribution, conditioned on the text meeting the constraints."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from charlm.arrays import Floats
from charlm.kinds.language.config import StoredLanguageModel
from charlm.kinds.language.constraints.automaton import automata_for
from charlm.kinds.language.constraints.graph import EdgeCounts, Graph, Lookahead
from charlm.kinds.language.constraints.particles import Ending, Particles, Sweep
from charlm.kinds.language.drawing import banned_tokens, survivors
from charlm.kinds.language.likelihood import state_after
from charlm.kinds.language.prefill import Position
from charlm.kinds.language.rejection import RejectionRules
from charlm.kinds.language.repetition import RepetitionPenalty
from charlm.kinds.language.runtime import Runtime
from charlm.kinds.language.token_healing import Prefill
from charlm.layers import log_softmax
from charlm.text.tokenizers import EOS, Decoder

_SWEEP_WORK, _SWEEP_LOGITS = 4e7, 2**23
_FEWEST_PARTICLES, _MOST_PARTICLES = 128, 1024
_PILOT_PARTICLES, _PILOT_STEPS = 64, 200
_PARTICLES_PER_SAMPLE = 4  # by effective sample size
_FRUITLESS_SWEEPS = 4
_GREEDY_BELOW, _SEARCH_TEMPERATURE = 0.01, 0.7
# A constraint may need a token that a filter or a low temperature rules out, so each keeps this share of its mass.
_LEAST_SHARE = np.float32(np.log(1e-4))


class ConstrainedSampler:
    def __init__(
        self,
        runtime: Runtime,
        rules: RejectionRules,
        penalty: RepetitionPenalty | None,
        prefill: Prefill,
        max_length: int,
    ) -> None:
        stored, options = runtime.stored, rules.options
        self._tokenizer, self._network = runtime.tokenizer, runtime.network
        self._rules, self._prompt, self._prefill = rules, rules.prompt, prefill
        self._penalty, self._greedy = penalty, options.temperature < _GREEDY_BELOW
        if self._greedy:
            options = replace(options, temperature=_SEARCH_TEMPERATURE, top_k=None, top_p=None, seed=0)
        self._options, self._bans = options, banned_tokens(stored, options.allow_unk)
        least = max(options.min_length, int(not options.exact))  # a continuation is never empty
        self._lengths, self._random = (least, max_length), np.random.default_rng(options.seed)
        self._graph = Graph(
            automata_for(options), stored.tokenizer, self._bans == 0, self._prompt.text, prefill.healings
        )
        self._size = _population(stored, options.min_length, max_length)
        self._steps = 4 * max_length + 1

    def texts(self) -> Iterator[tuple[str, float, str | None]]:
        """Texts that meet the constraints, with their log probabilities and labels, until no more can be found."""
        particles, fruitless = self._calibrated(), 0
        while fruitless < _FRUITLESS_SWEEPS:
            # When likely texts run out, look for the unlikely ones. No finite set has a text of more tokens than this.
            spread = fruitless > 1
            steps = min(self._steps, self._graph.states + self._lengths[0]) if spread else self._steps
            sweep = self._sweep(particles, self._size, steps, spread=spread)
            if self._rules.restricts:
                sweep.endings = [each for each in sweep.endings if self._rules.allows(self._text(sweep, each))]
            endings, quota = self._ranked(sweep)
            found = 0
            for ending in endings:
                if not self._rules.admit([text := self._text(sweep, ending)]):
                    continue
                yield text, ending.log_prob, self._prefill.labels[sweep.labels[ending.root]]
                found += 1
                if self._penalty:
                    self._penalty.remember(text[len(self._prompt.text) :])
                if self._options.continuous:
                    self._go_on_from(sweep, ending)
                    break
                if found >= quota and not spread:
                    break
            fruitless = 2 * spread if found else fruitless + 1

    def _text(self, sweep: Sweep, ending: Ending) -> str:
        healing = self._prefill.healings[sweep.healings[ending.root]]
        decoder = Decoder(self._tokenizer, healing.after_word)
        return "".join([self._prompt.text, healing.text, *map(decoder.push, sweep.tokens(ending))])

    def _go_on_from(self, sweep: Sweep, ending: Ending) -> None:
        label = sweep.labels[[ending.root]]
        first, state = self._prefill.inputs(label, sweep.healings[[ending.root]])
        state = state_after(self._network, np.array([*first, *sweep.tokens(ending)], np.int32), state, 1)
        labels = [self._prefill.labels[label.item()]]
        self._prefill = self._prompt.prefill(Position(state, EOS, np.zeros(1)), labels)

    def _calibrated(self) -> Particles:
        """Fit the look-ahead in two small sweeps: one that only avoids dead ends, then one with the first fit."""
        graph, counts = self._graph, EdgeCounts(self._graph)
        even = -np.log(2 * np.bincount(graph.sources))[graph.sources]
        lookahead = Lookahead(graph, even, *self._lengths).flattened()
        particles = Particles(self._network, graph, lookahead, self._target, self._random, self._options.thread_count)
        for steps in (32 + min(graph.states, _PILOT_STEPS), _PILOT_STEPS + graph.states):
            self._sweep(particles, _PILOT_PARTICLES, steps, counts=counts)
            particles = replace(particles, lookahead=Lookahead(graph, counts.log_probs(), *self._lengths))
        return replace(particles, penalty=self._penalty)

    def _sweep(
        self, particles: Particles, size: int, steps: int, spread: bool = False, counts: EdgeCounts | None = None
    ) -> Sweep:
        prefill = self._prefill
        targets = prefill.label_log_probs[:, None] + self._tempered(prefill.healing_log_probs)
        return particles.sweep(prefill, targets, size, steps, spread=spread, counts=counts)

    def _target(self, log_probs: Floats) -> Floats:
        return self._tempered(log_softmax(log_probs + self._bans))

    def _tempered(self, log_probs: Floats) -> Floats:
        """Rows of log probabilities under the temperature and the filters."""
        options, filtered = self._options, self._options.top_k or self._options.top_p
        if options.temperature == 1 and not filtered:
            return log_probs
        logits = log_probs * np.float32(max(1 / options.temperature, 1e-30))
        if filtered:
            logits[~survivors(log_probs, options)] = -np.inf
        floored: Floats = np.maximum(log_softmax(logits), log_probs + _LEAST_SHARE)
        return floored

    def _ranked(self, sweep: Sweep) -> tuple[list[Ending], int]:
        """Endings in the order to offer them, and how many can be taken while they stay nearly independent."""
        endings, distinct = sweep.endings, self._rules.distinct
        if not endings:
            return [], 0
        if self._greedy:
            shares = self._prefill.label_log_probs[sweep.labels]
            best = sorted(endings, key=lambda ending: -ending.log_prob - shares[ending.root])
            return best if distinct else best[:1] * len(best), len(best)
        log_weights = np.array([ending.log_weight for ending in endings])
        roots = np.array([ending.root for ending in endings])
        shares = np.exp(log_weights - log_weights.max())
        shares /= shares.sum()
        # Particles with a common ancestor share text, so they count as one.
        effective = 1 / (np.bincount(roots, shares) ** 2).sum()
        quota = max(1, int(effective / _PARTICLES_PER_SAMPLE))
        if distinct:
            order = np.argsort(-log_weights - self._random.gumbel(size=len(endings)))
        else:
            # Systematic resampling picks an ancestor twice only where its weight calls for that.
            by_root = np.argsort(roots)
            marks = (self._random.permutation(quota) + self._random.random()) / quota
            order = by_root[shares[by_root].cumsum().searchsorted(marks).clip(max=len(endings) - 1)]
        return [endings[index] for index in order.tolist()], quota


def _population(stored: StoredLanguageModel, least: int, most: int) -> int:
    """Many particles where they are cheap, and fewer for long texts and large models."""
    corpus, architecture = stored.corpus, stored.architecture
    length = min(max(corpus.characters / max(corpus.sequences, 1), least, 1), most)
    affordable = _SWEEP_WORK / length / (architecture.vocabulary + architecture.recurrent_parameters / 500)
    size = min(max(int(affordable), _FEWEST_PARTICLES), _MOST_PARTICLES)
    return min(size, _SWEEP_LOGITS // architecture.vocabulary)
