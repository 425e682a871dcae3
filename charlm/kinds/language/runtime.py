"""A loaded model's network and tokenizer, and the states that it starts a text from."""

from collections.abc import Sequence

import numpy as np

from charlm.arrays import Ids
from charlm.errors import OptionError
from charlm.kinds.language.config import StoredLanguageModel
from charlm.kinds.language.drawing import draw_rows
from charlm.kinds.language.likelihood import Predicted, predict_after, state_after
from charlm.kinds.language.network import LanguageNetwork, NetworkState
from charlm.kinds.language.prefill import Position
from charlm.kinds.language.preprocessing import Preprocessor
from charlm.text.tokenizers import EOS, UNK

_NEUTRAL_STREAMS, _NEUTRAL_STEPS, _FEWEST_SPACES = 64, 32, 32
_NEAREST_LABELS = 5


class Runtime(Preprocessor):
    """What scoring and sampling need of a model."""

    def __init__(self, stored: StoredLanguageModel, network: LanguageNetwork) -> None:
        super().__init__(stored)
        self.network = network
        self._starts: dict[str | None, Position] = {}
        self._neutral: dict[str | None, Predicted] = {}

    def label_index(self, label: str) -> int:
        names = list(self.stored.labels)
        if label in names:
            return names.index(label)
        if not names:
            raise OptionError("This model has no labels. Leave out --label, or train with --label-by-file.")
        from rapidfuzz import process

        nearest = [name for name, _, _ in process.extract(label, names, processor=str.casefold, limit=_NEAREST_LABELS)]
        which = "Its labels are" if len(nearest) == len(names) else f"The nearest of its {len(names):,} labels are"
        raise OptionError(f"The model has no label {label!r:.80}. {which}: {', '.join(map(repr, nearest))}.")

    def labels(self, label: str | None) -> list[str | None]:
        """The label of each row of a position."""
        return list(self.stored.labels) if label is None and self.stored.labels else [label]

    def start(self, label: str | None, bos: bool = True) -> Position:
        """The start of a sequence or, without `bos`, an average state in mid-sequence."""
        if label not in self._starts:
            self._starts[label] = self._beginning(label)
        start = self._starts[label]
        if bos:
            return start
        neutral = Position(start.before, UNK, start.log_weights)
        states, log_probs = zip(*map(self._neutral_of, self.labels(label)), strict=True)
        neutral.predicted = Predicted(NetworkState.join(states), np.concatenate(log_probs))
        return neutral

    def after_sequences(self, position: Position, finished: Sequence[str]) -> Position:
        """The start of the next sequence. Only a model trained with --carry uses the earlier ones."""
        if not finished or not self.stored.corpus.carry:
            return position
        return position.given(self.network, self.tokenizer.encode(finished).ids)

    def _beginning(self, label: str | None) -> Position:
        if label is not None or not self.stored.labels:
            return Position(self._start_state(label, 1), EOS, np.zeros(1))
        counts = np.array(list(self.stored.labels.values()), np.float64)
        return Position(self.network.start(len(counts), np.arange(len(counts))), EOS, np.log(counts / counts.sum()))

    def _start_state(self, label: str | None, rows: int) -> NetworkState:
        return self.network.start(rows, None if label is None else np.full(rows, self.label_index(label)))

    def _neutral_of(self, label: str | None) -> Predicted:
        if label not in self._neutral:
            self._neutral[label] = self._mean_inside(self._start_state(label, _NEUTRAL_STREAMS))
        return self._neutral[label]

    def _mean_inside(self, start: NetworkState) -> Predicted:
        """The mean state and prediction over text sampled from the model with a fixed seed.

        A fragment begins with a word, so a character model averages only over positions after a space, if any.
        """
        network, random = self.network, np.random.default_rng(0)
        space = self.tokenizer.encode([" "]).ids[0] if self.tokenizer.by_character else UNK
        anywhere, after_space = _Mean(), _Mean()
        predicted = first = predict_after(network, np.full(_NEUTRAL_STREAMS, EOS), start)
        for _ in range(_NEUTRAL_STEPS):
            rows = np.arange(len(predicted.log_probs))
            tokens = draw_rows(predicted.log_probs, rows, 1.0, random.random(len(rows)))
            if not len(going := np.flatnonzero(tokens != EOS)):
                break
            predicted = predict_after(network, tokens[going], predicted.state.select(going))
            anywhere.add(predicted, np.arange(len(going)))
            after_space.add(predicted, np.flatnonzero(tokens[going] == space))
        mean = after_space if space != UNK and after_space.count >= _FEWEST_SPACES else anywhere
        origin = first.select(np.array([0]))
        if not mean.count:
            return origin
        # Reading UNK first keeps the index and the cache from matching anything before the fragment.
        blank = state_after(network, np.array([UNK], np.int32), origin.state, 1)
        recurrent = (mean.recurrent / mean.count).astype(np.float32)
        log_probs = np.log(np.maximum(mean.probs / mean.count, 1e-300)).astype(np.float32)
        return Predicted(blank._replace(recurrent=recurrent), log_probs)


class _Mean:
    """The sums of some rows' recurrent states and probabilities."""

    def __init__(self) -> None:
        self.count, self.recurrent, self.probs = 0, np.zeros(1), np.zeros(1)

    def add(self, predicted: Predicted, rows: Ids) -> None:
        self.count += len(rows)
        self.recurrent = self.recurrent + predicted.state.recurrent[:, rows].sum(axis=1, keepdims=True)
        self.probs = self.probs + np.exp(predicted.log_probs[rows]).sum(axis=0, keepdims=True)
