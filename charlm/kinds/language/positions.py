"""A place in a text, and how a model gets there: its labels, its start states and its sequences.

A position has one row for each label that it allows. Each row is weighted by that label's share of the corpus times
the probability of the text so far, so the rows together are the exact mixture. A model without labels has one row.
"""

import re
from collections.abc import Container, Sequence

import numpy as np

from charlm import limits
from charlm.arrays import Doubles, Floats, Ids
from charlm.errors import CharlmError, OptionError
from charlm.kinds.language.drawing import draw_rows
from charlm.kinds.language.likelihood import Predicted, carried_log_probs, predict_after, state_after
from charlm.kinds.language.modelfile import ModelParts
from charlm.kinds.language.network import Network, State, Stream
from charlm.text.cleaning import clean_prompt, dehyphenate, hyphenated_words, strip_matches, unwrap
from charlm.text.tokenizers import EOS, UNK, Encoded, Tokens

_NEUTRAL_STREAMS, _NEUTRAL_STEPS, _FEWEST_SPACES = 64, 32, 32
_NEAREST_LABELS = 5
_BATCH_LOGITS = 2**22


class Position:
    """The place after `token` is read in the state `before`. It is read when first needed, and only once."""

    __slots__ = ("__weakref__", "before", "log_weights", "predicted", "token")

    def __init__(self, before: State, token: int, log_weights: Doubles) -> None:
        self.before, self.token, self.log_weights = before, token, log_weights
        self.predicted: Predicted | None = None

    @property
    def log_prob(self) -> float:
        """That of the text so far."""
        return float(np.logaddexp.reduce(self.log_weights))

    def predict(self, network: Network) -> Predicted:
        if self.predicted is None and len(self.log_weights) == 1:
            stream = Stream(network, self.before)
            log_probs = stream.step(self.token)
            self.predicted = Predicted(stream.state, log_probs[None])
        elif self.predicted is None:
            self.predicted = predict_after(network, np.full(len(self.log_weights), self.token), self.before)
        return self.predicted

    def mixed(self, log_probs: Floats) -> Doubles:
        """Each row's log probabilities [rows, ...] of what comes next, as those of the mixture."""
        joint = self.log_weights + log_probs.T
        mixture: Doubles = np.logaddexp.reduce(joint, axis=-1) - self.log_prob
        return mixture

    def after(self, network: Network, token: int) -> "Position":
        state, log_probs = self.predict(network)
        return Position(state, token, self.log_weights + log_probs[:, token])

    def scored(self, network: Network, ids: Tokens, threads: int = 1) -> "Position":
        """The position after any number of tokens."""
        if not len(ids):
            return self
        first = self.after(network, int(ids[0]))
        log_probs, state = carried_log_probs(network, ids[1:], first.before, threads, first.token)
        return Position(state, int(ids[-1]), first.log_weights + log_probs.sum(axis=0, dtype=np.float64))

    def given(self, network: Network, ids: Tokens, threads: int = 1) -> "Position":
        """As `scored`, for text whose probability matters only to weigh the labels."""
        if len(self.log_weights) > 1 or not len(ids):
            return self.scored(network, ids, threads)
        state = state_after(network, ids[:-1], self.predict(network).state, threads)
        return Position(state, int(ids[-1]), self.log_weights)


def predict_all(network: Network, positions: Sequence[Position], threads: int) -> None:
    """Read in one batch what these distinct positions, of one model, have not read yet."""
    waiting = [position for position in positions if position.predicted is None]
    if len(waiting) < 2:
        return
    most_rows = max(len(position.log_weights) for position in waiting)
    size = max(1, _BATCH_LOGITS // network.architecture.vocabulary // most_rows)
    for first in range(0, len(waiting), size):
        batch = waiting[first : first + size]
        rows = [len(position.log_weights) for position in batch]
        tokens = np.repeat([position.token for position in batch], rows)
        predicted = predict_after(network, tokens, State.join([position.before for position in batch]), threads)
        for position, end, count in zip(batch, np.cumsum(rows).tolist(), rows, strict=True):
            position.predicted = predicted.select(np.arange(end - count, end))


class Reader:
    """What one model makes of a caller's label and text."""

    def __init__(self, parts: ModelParts, network: Network) -> None:
        self.parts, self.network, self.tokenizer = parts, network, parts.tokenizer
        self.separator = "\n\n" if parts.corpus.unit == "paragraph" else "\n"
        self._starts: dict[str | None, Position] = {}
        self._neutral: dict[str | None, Predicted] = {}

    def label_index(self, label: str) -> int:
        names = list(self.parts.labels)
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
        return list(self.parts.labels) if label is None and self.parts.labels else [label]

    def start(self, label: str | None, bos: bool = True) -> Position:
        """The beginning of a sequence, or else a neutral place inside one."""
        if label not in self._starts:
            self._starts[label] = self._beginning(label)
        start = self._starts[label]
        if bos:
            return start
        neutral = Position(start.before, UNK, start.log_weights)
        states, log_probs = zip(*map(self._neutral_of, self.labels(label)), strict=True)
        neutral.predicted = Predicted(State.join(states), np.concatenate(log_probs))
        return neutral

    def other_ending(self, unit: str) -> int | None:
        """A paragraph model can end a line with a line break as well as with EOS."""
        return self.tokenizer.newline if self.parts.corpus.unit == "paragraph" and unit == "line" else None

    def as_read(self, text: str) -> str:
        """Clean text in the form of the model's corpus."""
        return unwrap(text) if self.parts.corpus.unwrap else text

    def as_scored(self, text: str, hyphenated: Container[str] | None = None) -> str:
        """As `as_read`, for a whole sequence. `hyphenated` are the words that its file spells with a hyphen."""
        corpus = self.parts.corpus
        text = strip_matches(text, corpus.strip)
        if corpus.unwrap and corpus.layout:
            text = dehyphenate(text, hyphenated_words([text]) if hyphenated is None else hyphenated)
        return self.as_read(text)

    def prompt(self, text: str, name: str = "prompt") -> str:
        """A caller's text that something will follow, checked and in the form of the model's corpus."""
        if len(text := clean_prompt(text)) > limits.PROMPT_CHARACTERS:
            raise CharlmError(f"The {name} is over the limit of {limits.PROMPT_CHARACTERS:,} characters. Shorten it.")
        return self.as_read(text)

    def sequences(self, text: str) -> list[str]:
        """Text cut where a corpus would be. The last part is still open, and only it can be empty."""
        return re.split(f"{self.separator}+", text.lstrip("\n"))

    def after_sequences(self, position: Position, finished: Sequence[str]) -> Position:
        """The start of the next sequence. Only a model that carries its state has learnt to use those before."""
        if not finished or not self.parts.corpus.carry:
            return position
        return position.given(self.network, self.tokenizer.encode(finished).ids)

    def encode_open(self, text: str) -> tuple[Encoded, str]:
        """The tokens of text that may go on, and any last space that is left to be the start of the next token."""
        tokenizer = self.tokenizer
        whole = tokenizer.encode([text])
        if tokenizer.pretokenized:
            return whole, " " if text[-1:].isspace() and text[-1] != "\n" else ""
        if not tokenizer.by_character and text.endswith(" "):
            shorter = tokenizer.encode([text[:-1]])
            if len(shorter.ids) < len(whole.ids):
                return shorter, " "
        return whole, ""

    def _beginning(self, label: str | None) -> Position:
        if label is not None or not self.parts.labels:
            return Position(self._start_state(label, 1), EOS, np.zeros(1))
        counts = np.array(list(self.parts.labels.values()), np.float64)
        return Position(self.network.start(len(counts), np.arange(len(counts))), EOS, np.log(counts / counts.sum()))

    def _start_state(self, label: str | None, rows: int) -> State:
        return self.network.start(rows, None if label is None else np.full(rows, self.label_index(label)))

    def _neutral_of(self, label: str | None) -> Predicted:
        if label not in self._neutral:
            self._neutral[label] = self._mean_inside(self._start_state(label, _NEUTRAL_STREAMS))
        return self._neutral[label]

    def _mean_inside(self, start: State) -> Predicted:
        """The mean state and prediction within text that the model writes itself, with a fixed seed.

        A fragment begins with a word, so a model of characters counts only the places after a space, if it writes any.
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
        # After an unknown token, the counts match nothing before the fragment.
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
