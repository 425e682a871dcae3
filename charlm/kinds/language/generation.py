"""One request for samples: drawing them, sifting them, and knowing when to give up."""

from collections.abc import Generator, Iterator
from itertools import islice
from typing import TypeVar

import numpy as np

from charlm.errors import CharlmError
from charlm.kinds.language.options import SampleOptions
from charlm.kinds.language.positions import Position, Reader
from charlm.kinds.language.prompts import Prompt
from charlm.kinds.language.results import LabelledSample, Sample
from charlm.kinds.language.sieve import Guard, Sieve
from charlm.kinds.language.streams import Drafts, Streams
from charlm.text.tokenizers import EOS

# The first texts are drawn one by one, so that they come at once. Batches then grow up to these limits.
_DRAWN_ALONE, _BATCH_GROWTH, _SMALLEST_BATCH = 16, 3, 8
_BATCH_CHARACTERS, _BATCH_LOGITS, _BATCH_STATE_FLOATS = 2**17, 2**21, 2**23
# The search ends when this many draws in a row, this much text, or this many dead ends brought nothing.
_FRUITLESS_DRAWS, _FRUITLESS_CHARACTERS, _DEAD_ENDS = 2000, 200_000, 10

_Result = TypeVar("_Result")


class Writer:
    """`count`, `max_length` and `prompt` are the settings in force."""

    def __init__(self, reader: Reader, options: SampleOptions) -> None:
        self._reader, self._options, corpus = reader, options, reader.parts.corpus
        several = corpus.unit == "line" and options.temperature > 0 and not options.length
        self.count = options.n if options.n is not None else 10 if several else 1
        usual = min(max(2 * corpus.longest, 200), 10_000)
        self.max_length = options.max_length or max(usual + (options.length or 0), 2 * options.min_length)
        self.prompt = Prompt(reader, options.prompt)
        self._sieve = Sieve(reader, options, self.prompt)
        self._openings = self.prompt.openings(reader.start(options.label), reader.labels(options.label))

    def write(self) -> Iterator[str | list[Sample]]:
        """Batches of samples. Before a long sample that nothing can rule out come fragments: the start of its text."""
        return self._write_steered() if self._options.steered else self._write_freely()

    def _write_steered(self) -> Iterator[list[Sample]]:
        try:
            from charlm.kinds.language.steering.steerer import Steerer
        except ImportError as error:
            raise CharlmError(
                f"--suffix, --contains, --regex and --min-length need the package outlines-core ({error}). "
                "Install it with `pip install outlines-core`, or sample without them."
            ) from None
        steerer = Steerer(self._reader, self._sieve, self._openings, self.max_length)
        for text, log_prob, label in islice(steerer.texts(), self.count):
            yield self._samples([text], Drafts([], ["eos"], [log_prob], [label]), [0])

    def _write_freely(self) -> Iterator[str | list[Sample]]:
        options, sieve, openings = self._options, self._sieve, self._openings
        streams = Streams(self._reader, options, self.max_length)
        is_sifted = sieve.distinct or sieve.restricts
        is_guarded = sieve.needs_guard
        written = drawn = characters = fruitless_draws = fruitless_characters = dead_ends = 0
        while written < self.count:
            size = 0 if is_guarded else self._batch_size(drawn, characters)
            if size >= _SMALLEST_BATCH:
                drafts = streams.many(openings, size, size if is_sifted else min(size, self.count - written))
            else:
                stream = streams.one(openings, Guard(sieve) if is_guarded else None)
                if (result := (yield from self._relayed(stream, shown=not is_sifted))) is None:
                    dead_ends += 1
                    if dead_ends == _DEAD_ENDS or not options.temperature:
                        return
                    continue
                drafts, state = result
            texts = [self.prompt.text + text for text in drafts.texts]
            added = sum(map(len, drafts.texts)) + len(texts)
            drawn, characters = drawn + len(texts), characters + added
            if kept := sieve.admit(texts, self.count - written):
                yield self._samples(texts, drafts, kept)
                written += len(kept)
                fruitless_draws = fruitless_characters = dead_ends = 0
                if options.continuous:
                    openings = self.prompt.openings(Position(state, EOS, np.zeros(1)), drafts.labels)
                continue
            fruitless_draws, fruitless_characters = fruitless_draws + len(texts), fruitless_characters + added
            is_hopeless = fruitless_draws >= _FRUITLESS_DRAWS or fruitless_characters >= _FRUITLESS_CHARACTERS
            if is_hopeless or not options.temperature:
                if is_guarded or not sieve.restricts:
                    return
                # Nearly every text holds something that is excluded, so it must be avoided as it comes.
                is_guarded, fruitless_draws, fruitless_characters = True, 0, 0

    def _batch_size(self, drawn: int, characters: int) -> int:
        """It does not depend on -n, so a seed's first samples are the same however many are asked for."""
        if drawn < _DRAWN_ALONE or self._options.continuous or self._options.length:
            return 0
        architecture = self._reader.parts.architecture
        return min(
            _BATCH_GROWTH * drawn,
            _BATCH_CHARACTERS * drawn // characters,
            _BATCH_LOGITS // architecture.vocabulary,
            _BATCH_STATE_FLOATS // (architecture.layers * architecture.hidden),
        )

    def _relayed(self, stream: Generator[str, None, _Result], shown: bool) -> Generator[str, None, _Result]:
        """A stream's fragments if they are to be shown, with the prompt before the first."""
        start = self.prompt.text
        try:
            while True:
                fragment = next(stream)
                if shown:
                    yield start + fragment
                    start = ""
        except StopIteration as stop:
            result: _Result = stop.value
            return result

    def _samples(self, texts: list[str], drafts: Drafts, kept: list[int]) -> list[Sample]:
        texts = [texts[index] for index in kept]
        novelty = [True] * len(texts) if self._options.novel else self._sieve.novelty(texts)
        _, finishes, log_probs, labels = drafts
        rows = zip(kept, texts, novelty, strict=True)
        if self._reader.parts.labels:
            return [
                LabelledSample(text, finishes[at], novel, log_probs[at], str(labels[at])) for at, text, novel in rows
            ]
        return [Sample(text, finishes[at], novel, log_probs[at]) for at, text, novel in rows]
