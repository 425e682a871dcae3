"""Drawing texts token by token: one stream with the least delay, or many side by side with the least work."""

import random
from collections.abc import Callable, Generator, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from charlm.arrays import Doubles, Floats, Ids
from charlm.kinds.language.drawing import banned_tokens, draw_rows, filtered
from charlm.kinds.language.likelihood import predict_after
from charlm.kinds.language.network import Stream
from charlm.kinds.language.options import SampleOptions
from charlm.kinds.language.positions import Reader
from charlm.kinds.language.prompts import Openings, Way
from charlm.kinds.language.sieve import Guard
from charlm.layers import draw
from charlm.text.tokenizers import EOS, UNK, Decoder

_FRAGMENT_CHARACTERS = 256
_NO_TOKEN = -1


class Drafts(NamedTuple):
    """Samples before they are judged, as a list for each field."""

    texts: list[str]
    finishes: list[str]
    log_probs: list[float]
    labels: list[str | None]

    @staticmethod
    def none() -> "Drafts":
        return Drafts([], [], [], [])

    def extend(self, other: "Drafts") -> None:
        self.texts.extend(other.texts)
        self.finishes.extend(other.finishes)
        self.log_probs.extend(other.log_probs)
        self.labels.extend(other.labels)

    def select(self, indexes: list[int]) -> "Drafts":
        return Drafts._make([column[index] for index in indexes] for column in self)


class _Rows(NamedTuple):
    """What the unfinished streams drew at one step."""

    streams: Ids
    tokens: Ids
    log_probs: Floats


class Streams:
    def __init__(self, reader: Reader, options: SampleOptions, prompt: str, max_length: int) -> None:
        self._reader, self._network, self._tokenizer = reader, reader.network, reader.tokenizer
        self._options, self._prompt, self._max_length = options, prompt, max_length
        self._most_tokens = 4 * max_length + 16  # bytes that make no character take no room
        self._bans = banned_tokens(reader.parts, options.allow_unk)
        self._banned = frozenset(np.flatnonzero(self._bans).tolist())
        self._random = random.Random(options.seed)
        # Temperature and filters leave the labels' shares alone. Only greedy text takes the likeliest.
        self._label_temperature = 1.0 if options.temperature else 0.0

    def one(
        self, openings: Openings, guard: Guard | None, is_held: bool, stream: Stream | None
    ) -> Generator[str, None, tuple[Drafts, Stream] | None]:
        """Yield a long text's first fragments, unless it `is_held`. Return it, or None if the guard stopped it.

        A given `stream` must be where the only one of the openings would start.
        """
        options, uniform, banned = self._options, self._random.random, self._banned
        label = index = 0
        if stream is None:
            label = draw(openings.label_log_probs.astype(np.float32), self._label_temperature, uniform())
            opens = (lambda index: guard.opens(openings.ways[index])) if guard else None
            if (index := self._choose(openings.way_log_probs[label].copy(), opens)) == _NO_TOKEN:
                return None
            stream = Stream(self._network, openings.inputs(np.array([label]), np.array([index]))[1])
        _, token, text, after_word = openings.ways[index]
        log_prob = openings.way_log_probs.item(label, index)
        step, spell, temperature = stream.step, self._speller(after_word), options.temperature
        is_careful, least = bool(guard or options.top_k or options.top_p), options.length or 0

        fragments: list[str] = []
        room, finish = self._max_length, "length"
        pause = min(room, _FRAGMENT_CHARACTERS)
        for _ in range(self._most_tokens):
            log_probs = step(token)
            if len(text) >= pause:
                if len(text) >= room:
                    break
                if not is_held:
                    yield text if fragments else self._prompt + text
                fragments.append(text)
                room, text = room - len(text), ""
                pause = min(room, _FRAGMENT_CHARACTERS)
            # Drawing again after a banned token gives the same distribution as masking each time, and is quicker.
            if is_careful or (least and token == EOS) or (token := draw(log_probs, temperature, uniform())) in banned:
                logits = log_probs + self._bans
                if least and token == EOS:
                    logits[EOS] = -np.inf  # a passage has no empty sequence
                if (token := self._choose(logits, guard.takes if guard else None)) == _NO_TOKEN:
                    return None
            log_prob += log_probs.item(token)
            text += spell(token)
            if token == EOS:
                if self._max_length - room + len(text) >= least:
                    finish = "eos"
                    break
                text += self._reader.separator
        text = "".join([self._prompt, *fragments, text[:room]])
        return Drafts([text], [finish], [log_prob], [openings.labels[label]]), stream

    def many(self, openings: Openings, size: int, wanted: int) -> Drafts:
        """The first `wanted` texts of a batch of `size`. Each gets the random numbers that it would in a full batch."""
        options, generator = self._options, np.random.default_rng(self._random.getrandbits(128))

        def uniforms() -> Doubles:
            return generator.random(size)[:wanted]

        by_label = openings.label_log_probs[None].astype(np.float32)
        labels = draw_rows(by_label, np.zeros(wanted, np.int64), self._label_temperature, uniforms())
        ways = draw_rows(filtered(openings.way_log_probs, options), labels, options.temperature, uniforms())
        steps = list(self._steps(openings, labels, ways, uniforms))

        # Lay the streams end to end.
        counts = np.bincount(np.concatenate([step.streams for step in steps]))
        ends = counts.cumsum()
        starts = ends - counts
        tokens, log_probs = np.empty(ends[-1], np.int64), np.empty(ends[-1])
        for number, step in enumerate(steps):
            places = starts[step.streams] + number
            tokens[places], log_probs[places] = step.tokens, step.log_probs
        names = [openings.labels[label] for label in labels.tolist()]
        if self._tokenizer.by_character and not options.allow_unk:
            ended = tokens[ends - 1] == EOS
            joined = self._code_points.take(tokens).tobytes().decode("utf-32-le")
            spans = zip(starts.tolist(), (ends - ended).tolist(), strict=True)
            texts = [self._prompt + joined[start:end] for start, end in spans]
            finishes = ["eos" if each else "length" for each in ended.tolist()]
            return Drafts(texts, finishes, np.add.reduceat(log_probs, starts).tolist(), names)

        drafts = Drafts([], [], [], names)
        for label, way, start, end in zip(labels.tolist(), ways.tolist(), starts.tolist(), ends.tolist(), strict=True):
            text, finish, used = self._decoded(openings.ways[way], tokens[start:end].tolist())
            drafts.texts.append(self._prompt + text)
            drafts.finishes.append(finish)
            drafts.log_probs.append(openings.way_log_probs.item(label, way) + log_probs[start:][:used].sum().item())
        return drafts

    def _steps(self, openings: Openings, labels: Ids, ways: Ids, uniforms: Callable[[], Doubles]) -> Iterator[_Rows]:
        """Streams that have been alike so far share one row of the network."""
        options, vocabulary = self._options, self._tokenizer.size
        streams, lengths = np.arange(len(ways)), np.zeros(len(ways), np.int64)
        pairs, rows = np.unique(labels * len(openings.ways) + ways, return_inverse=True)
        inputs, state = openings.inputs(*np.divmod(pairs, len(openings.ways)))
        for _ in range(self._most_tokens):
            state, log_probs = predict_after(self._network, inputs, state, options.thread_count)
            logits = filtered(log_probs + self._bans, options)
            tokens = draw_rows(logits, rows, options.temperature, uniforms()[streams])
            yield _Rows(streams, tokens, log_probs[rows, tokens])
            lengths += self._least_lengths[tokens]
            if not len(going := np.flatnonzero((tokens != EOS) & (lengths < self._max_length))):
                return
            streams, lengths = streams[going], lengths[going]
            pairs, rows = np.unique(rows[going] * vocabulary + tokens[going], return_inverse=True)
            parents, inputs = np.divmod(pairs, vocabulary)
            state = state.select(parents)

    def _decoded(self, way: Way, tokens: list[int]) -> tuple[str, str, int]:
        """A stream's text, how it finished, and how many of its tokens came before the limit."""
        text, spell = way.text, self._speller(way.after_word)
        for used, token in enumerate(tokens):
            if len(text) >= self._max_length:
                return text[: self._max_length], "length", used
            text += spell(token)
        return text[: self._max_length], "eos" if tokens[-1] == EOS else "length", len(tokens)

    def _choose(self, logits: Floats, accepts: Callable[[int], bool] | None) -> int:
        """Draw until an index is accepted. Those that are not get -inf in `logits`."""
        options = self._options
        while True:
            index = draw(filtered(logits, options), options.temperature, self._random.random())
            if accepts is None or accepts(index):
                return index
            logits[index] = -np.inf
            if logits.max() == -np.inf:
                return _NO_TOKEN

    def _speller(self, after_word: bool) -> Callable[[int], str]:
        """From each token to the text that it adds. A character needs no decoding, and here every call counts."""
        if self._tokenizer.by_character:
            return self._pieces.__getitem__
        return Decoder(self._tokenizer, after_word).push

    @cached_property
    def _pieces(self) -> list[str]:
        return [piece.decode(errors="ignore") for piece in self._tokenizer.pieces]

    @cached_property
    def _least_lengths(self) -> Ids:
        """The characters that each token adds for certain."""
        return np.array(list(map(len, self._pieces)))

    @cached_property
    def _code_points(self) -> np.ndarray:
        return np.array([0, 0, *map(ord, self._pieces[UNK + 1 :])], "<u4")
