"""One request for samples: drawing them, sifting them, and knowing when to give up."""

import time
from collections.abc import Iterator
from itertools import islice

import numpy as np

from charlm.errors import CharlmError
from charlm.kinds.language.network import Stream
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
_GATHER_SECONDS = 0.02  # short samples are quicker to draw than to check and print one by one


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
        options, waiting, given_at = self._options, Drafts.none(), 0.0
        may_stall = options.steered or self._sieve.is_in_use
        for item in self._write_steered() if options.steered else self._write_freely():
            if isinstance(item, Drafts):
                waiting.extend(item)
            if waiting.texts and (isinstance(item, str) or may_stall or time.monotonic() > given_at + _GATHER_SECONDS):
                yield self._samples(waiting)
                waiting, given_at = Drafts.none(), time.monotonic()
            if isinstance(item, str):
                yield item
        if waiting.texts:
            yield self._samples(waiting)

    def _write_steered(self) -> Iterator[Drafts]:
        try:
            from charlm.kinds.language.steering.steerer import Steerer
        except ImportError as error:
            raise CharlmError(
                f"--suffix, --contains, --regex and --min-length need the package outlines-core ({error}). "
                "Install it with `pip install outlines-core`, or sample without them."
            ) from None
        steerer = Steerer(self._reader, self._sieve, self._openings, self.max_length)
        for text, log_prob, label in islice(steerer.texts(), self.count):
            yield Drafts([text], ["eos"], [log_prob], [label])

    def _write_freely(self) -> Iterator[str | Drafts]:
        options, sieve, openings = self._options, self._sieve, self._openings
        streams = Streams(self._reader, options, self.prompt.text, self.max_length)
        is_sifted, is_guarded = sieve.is_in_use, sieve.needs_guard
        written = drawn = characters = fruitless_draws = fruitless_characters = dead_ends = 0
        running: Stream | None = None
        while written < self.count:
            size = 0 if is_guarded else self._batch_size(drawn, characters)
            if size >= _SMALLEST_BATCH:
                drafts = streams.many(openings, size, size if is_sifted else min(size, self.count - written))
            elif result := (yield from streams.one(openings, Guard(sieve) if is_guarded else None, is_sifted, running)):
                drafts, stream = result
            elif (dead_ends := dead_ends + 1) < _DEAD_ENDS and options.temperature:
                continue
            else:
                return
            tried = len(drafts.texts)
            added = sum(map(len, drafts.texts)) + tried * (1 - len(self.prompt.text))
            drawn, characters = drawn + tried, characters + added
            if is_sifted:
                drafts = drafts.select(sieve.admit(drafts.texts, self.count - written))
            if drafts.texts:
                yield drafts
                written += len(drafts.texts)
                fruitless_draws = fruitless_characters = dead_ends = 0
                if options.continuous and running is None:
                    openings = self.prompt.openings(Position(stream.state, EOS, np.zeros(1)), drafts.labels)
                    # With no prompt to read and no draw to take back, the one stream can simply go on.
                    running = None if is_sifted or self.prompt.text else stream
                continue
            fruitless_draws, fruitless_characters = fruitless_draws + tried, fruitless_characters + added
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

    def _samples(self, drafts: Drafts) -> list[Sample]:
        texts, finishes, log_probs, labels = drafts
        novelty = [True] * len(texts) if self._options.novel else self._sieve.novelty(texts)
        if self._reader.parts.labels:
            return list(map(LabelledSample, texts, finishes, novelty, log_probs, map(str, labels)))
        return list(map(Sample, texts, finishes, novelty, log_probs))
