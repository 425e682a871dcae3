"""Sampling. `Sampler` serves one request, with texts from `AncestralSampler` or `ConstrainedSampler`."""

import random
import time
from collections.abc import Callable, Generator, Iterator
from functools import cached_property, partial
from itertools import islice, repeat
from typing import NamedTuple

import numpy as np

from charlm import limits
from charlm.arrays import Doubles, Flags, Floats, Ids
from charlm.errors import CharlmError
from charlm.kinds.language.config import CorpusFacts
from charlm.kinds.language.drawing import banned_tokens, draw_rows, filtered
from charlm.kinds.language.likelihood import predict_after
from charlm.kinds.language.network import Stream
from charlm.kinds.language.options import SampleOptions
from charlm.kinds.language.prefill import Position
from charlm.kinds.language.rejection import RejectionRules, TokenMask
from charlm.kinds.language.repetition import RepetitionPenalty, Tail, penalty_for
from charlm.kinds.language.results import LabelledSample, Sample
from charlm.kinds.language.runtime import Runtime
from charlm.kinds.language.token_healing import Healing, Prefill, Prompt
from charlm.layers import draw
from charlm.text import files
from charlm.text.tokenizers import EOS, UNK, Decoder

# The first texts are drawn one by one, so that they come at once. Batches then grow up to these limits.
_DRAWN_ALONE, _BATCH_GROWTH, _SMALLEST_BATCH = 16, 3, 8
_BATCH_CHARACTERS, _BATCH_LOGITS, _BATCH_STATE_FLOATS = 2**17, 2**21, 2**23
# The search ends when this many draws in a row, this much text, or this many dead ends brought nothing.
_FRUITLESS_DRAWS, _FRUITLESS_CHARACTERS, _DEAD_ENDS = 2000, 200_000, 10
_GATHER_SECONDS = 0.02  # short samples are quicker to draw than to check and print one by one
_FRAGMENT_CHARACTERS = 256
_NO_TOKEN = -1


class Drafts(NamedTuple):
    """Samples before rejection sampling, as a list for each field."""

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


class Sampler:
    """One request for samples. `count`, `max_length` and `prompt` are the settings in force."""

    def __init__(self, runtime: Runtime, options: SampleOptions) -> None:
        self._runtime, self._options, corpus = runtime, options, runtime.stored.corpus
        several = corpus.unit == "line" and options.temperature > 0 and not options.length
        self.count = options.n if options.n is not None else 10 if several else 1
        usual = usual_max_length(corpus)
        self.max_length = options.max_length or max(usual + (options.length or 0), 2 * options.min_length)
        self.prompt = Prompt(runtime, _prompt_of(options))
        self._penalty = penalty_for(runtime, options, self.prompt.text)
        self._rules = RejectionRules(runtime, options, self.prompt)
        self._prefill = self.prompt.prefill(runtime.start(options.label), runtime.labels(options.label))

    def samples(self) -> Iterator[str | list[Sample]]:
        """Lists of finished samples. A long sample that cannot be rejected is first streamed as strings."""
        options, waiting, given_at = self._options, Drafts.none(), 0.0
        may_stall = options.steered or self._rules.is_in_use
        for item in self._draw_steered() if options.steered else self._draw_freely():
            if isinstance(item, Drafts):
                waiting.extend(item)
            if waiting.texts and (isinstance(item, str) or may_stall or time.monotonic() > given_at + _GATHER_SECONDS):
                yield self._finished(waiting)
                waiting, given_at = Drafts.none(), time.monotonic()
            if isinstance(item, str):
                yield item
        if waiting.texts:
            yield self._finished(waiting)

    def _draw_steered(self) -> Iterator[Drafts]:
        try:
            from charlm.kinds.language.constraints.sampler import ConstrainedSampler
        except ImportError as error:
            raise CharlmError(
                f"--suffix, --contains, --regex and --min-length need the package outlines-core ({error}). "
                "Install it with `pip install outlines-core`, or sample without them."
            ) from None
        sampler = ConstrainedSampler(self._runtime, self._rules, self._penalty, self._prefill, self.max_length)
        for text, log_prob, label in islice(sampler.texts(), self.count):
            yield Drafts([text], ["eos"], [log_prob], [label])

    def _draw_freely(self) -> Iterator[str | Drafts]:
        options, rules, prefill = self._options, self._rules, self._prefill
        sampler = AncestralSampler(self._runtime, options, self.prompt.text, self._penalty, self.max_length)
        may_reject, is_masked = rules.is_in_use, rules.needs_mask
        written = drawn = characters = fruitless_draws = fruitless_characters = dead_ends = 0
        running: Stream | None = None
        while written < self.count:
            size, mask = (0, TokenMask(rules)) if is_masked else (self._batch_size(drawn, characters), None)
            if size >= _SMALLEST_BATCH:
                drafts = sampler.many(prefill, size, size if may_reject else min(size, self.count - written))
            elif result := (yield from sampler.one(prefill, mask, may_reject, running)):
                drafts, stream = result
            elif (dead_ends := dead_ends + 1) < _DEAD_ENDS and options.temperature:
                continue
            else:
                return
            tried = len(drafts.texts)
            added = sum(map(len, drafts.texts)) + tried * (1 - len(self.prompt.text))
            drawn, characters = drawn + tried, characters + added
            if may_reject:
                drafts = drafts.select(rules.admit(drafts.texts, self.count - written))
            if not options.exact and self.prompt.text in drafts.texts:  # bytes that make no character add nothing
                drafts = drafts.select([index for index, text in enumerate(drafts.texts) if text != self.prompt.text])
            if drafts.texts:
                yield drafts
                if self._penalty:
                    self._penalty.remember(drafts.texts[0][len(self.prompt.text) :])
                written += len(drafts.texts)
                fruitless_draws = fruitless_characters = dead_ends = 0
                if options.continuous and running is None:
                    prefill = self.prompt.prefill(Position(stream.state, EOS, np.zeros(1)), drafts.labels)
                    # With no prompt to read and no draw to take back, the one stream can simply go on.
                    running = None if may_reject or self.prompt.text else stream
                continue
            fruitless_draws, fruitless_characters = fruitless_draws + tried, fruitless_characters + added
            is_hopeless = fruitless_draws >= _FRUITLESS_DRAWS or fruitless_characters >= _FRUITLESS_CHARACTERS
            if is_hopeless or not options.temperature:
                if is_masked or not rules.restricts:
                    return
                # Nearly every text holds something that is excluded, so it must be avoided as it comes.
                is_masked, fruitless_draws, fruitless_characters = True, 0, 0

    def _batch_size(self, drawn: int, characters: int) -> int:
        """It does not depend on -n, so a seed's first samples are the same however many are asked for."""
        # Under the repetition penalty, each sample depends on those before it.
        if drawn < _DRAWN_ALONE or self._penalty or self._options.continuous or self._options.length:
            return 0
        architecture = self._runtime.stored.architecture
        return min(
            _BATCH_GROWTH * drawn,
            _BATCH_CHARACTERS * drawn // characters,
            _BATCH_LOGITS // architecture.vocabulary,
            _BATCH_STATE_FLOATS // (architecture.layers * architecture.hidden),
        )

    def _finished(self, drafts: Drafts) -> list[Sample]:
        texts, finishes, log_probs, labels = drafts
        novelty = [True] * len(texts) if self._options.novel else self._rules.novelty(texts)
        copies, prompted = self._rules.copies, len(self.prompt.text)
        continuations = [text[prompted:] for text in texts]
        columns = texts, finishes, novelty, log_probs, continuations, repeat(copies.longest if copies else None)
        if self._runtime.stored.labels:
            return list(map(LabelledSample, *columns, map(str, labels)))
        return list(map(Sample, *columns))


def usual_max_length(corpus: CorpusFacts) -> int:
    return min(max(2 * corpus.longest, 200), 10_000)


def _prompt_of(options: SampleOptions) -> str:
    """A file's last line break is left out, as a shell leaves it out, so that a saved sample can be continued."""
    if options.prompt_file is None:
        return options.prompt
    lines, length = [], 0
    for batch in files.read_raw_lines(files.as_path(options.prompt_file), options):
        lines += batch
        if (length := length + sum(map(len, batch))) > 4 * limits.PROMPT_CHARACTERS:
            break  # `Prompt` will refuse it, and the file may be endless
    return "".join(lines).removesuffix("\n").removesuffix("\r")


class _Rows(NamedTuple):
    """What the unfinished streams drew at one step."""

    streams: Ids
    tokens: Ids
    log_probs: Floats


class AncestralSampler:
    """Draws texts token by token: one stream with the least delay, or many side by side with the least work."""

    def __init__(
        self, runtime: Runtime, options: SampleOptions, prompt: str, penalty: RepetitionPenalty | None, max_length: int
    ) -> None:
        self._runtime, self._network, self._tokenizer = runtime, runtime.network, runtime.tokenizer
        self._options, self._prompt, self._max_length = options, prompt, max_length
        self._penalty, self._must_add = penalty, not options.exact
        self._first: tuple[Prefill, tuple[Floats, Floats]] | None = None
        self._most_tokens = 4 * max_length + 16  # bytes that make no character take no room
        self._bans = banned_tokens(runtime.stored, options.allow_unk)
        self._banned = frozenset(np.flatnonzero(self._bans).tolist())
        self._bans_with_end = self._bans.copy()
        self._bans_with_end[EOS] = -np.inf
        self._random = random.Random(options.seed)
        # Temperature and filters leave the labels' shares alone. Only greedy text takes the likeliest.
        self._label_temperature = 1.0 if options.temperature else 0.0

    def one(
        self, prefill: Prefill, mask: TokenMask | None, is_held: bool, stream: Stream | None
    ) -> Generator[str, None, tuple[Drafts, Stream] | None]:
        """Yield a long text's first fragments, unless it `is_held`. Return it, or None if the mask left no token.

        A given `stream` is continued. It must be in the prefill's state, which must have one label and one healing.
        """
        options, uniform, banned = self._options, self._random.random, self._banned
        label = index = 0
        if stream is None:
            by_label, by_healing = self._first_logits(prefill)
            label = draw(by_label, self._label_temperature, uniform())
            opens = (lambda index: mask.opens(prefill.healings[index])) if mask else None
            if (index := self._choose(by_healing[label].copy(), opens, options.temperature)) == _NO_TOKEN:
                return None
            stream = Stream(self._network, prefill.inputs(np.array([label]), np.array([index]))[1])
        _, token, text, after_word = prefill.healings[index]
        log_prob = prefill.healing_log_probs.item(label, index)
        step, spell, temperature = stream.step, self._speller(after_word), options.temperature
        is_careful, least = bool(mask or options.top_k or options.top_p), options.length or 0
        penalty, tail = self._penalty, Tail(text, (), after_word)
        damping, redraw = (
            penalty.damping if penalty else 0,
            partial(self._choose, accepts=None, temperature=temperature),
        )
        must_go_on = self._must_add and not text.strip()

        fragments: list[str] = []
        room, finish = self._max_length, "length"
        pause = min(room, _FRAGMENT_CHARACTERS)
        for _ in range(self._most_tokens):
            if damping:
                log_probs, logits = stream.damped_step(token, damping)
            else:
                log_probs = logits = step(token)
            if len(text) >= pause:
                if len(text) >= room:
                    break
                if not is_held:
                    yield text if fragments else self._prompt + text
                fragments.append(text)
                room, text = room - len(text), ""
                pause = min(room, _FRAGMENT_CHARACTERS)
            # Drawing again after a banned token gives the same distribution as masking each time, and is quicker.
            if penalty:
                is_spelling = penalty.is_spelling(tail, logits)
                temperature = penalty.spelling_temperature if is_spelling else options.temperature
            may_end = not (must_go_on or (least and token == EOS))  # no sequence is empty
            bans = self._bans if may_end else self._bans_with_end
            token = _NO_TOKEN if is_careful else draw(logits, temperature, uniform())
            if is_careful or token in banned or (token == EOS and not may_end):
                logits = logits + bans
                token = self._choose(logits, None, temperature)
            nats = 0.0
            if penalty and not is_spelling:
                token, nats = penalty.revise(tail, token, logits, bans, redraw, uniform)
            if mask and not mask.takes(token):
                logits[token] = -np.inf
                if (token := self._choose(logits, mask.takes, temperature)) == _NO_TOKEN:
                    return None
            log_prob += (token_log_prob := log_probs.item(token))
            if penalty:
                tail = penalty.after(tail, token, token_log_prob, nats)
            text += spell(token)
            must_go_on = must_go_on and self._is_blank[token]
            if token == EOS:
                if self._max_length - room + len(text) >= least:
                    finish = "eos"
                    break
                text += self._runtime.separator
        text = "".join([self._prompt, *fragments, text[:room]])
        return Drafts([text], [finish], [log_prob], [prefill.labels[label]]), stream

    def many(self, prefill: Prefill, size: int, wanted: int) -> Drafts:
        """The first `wanted` texts of a batch of `size`. Each gets the random numbers that it would in a full batch."""
        options, generator = self._options, np.random.default_rng(self._random.getrandbits(128))

        def uniforms() -> Doubles:
            return generator.random(size)[:wanted]

        by_label, by_healing = self._first_logits(prefill)
        labels = draw_rows(by_label[None], np.zeros(wanted, np.int64), self._label_temperature, uniforms())
        healings = draw_rows(filtered(by_healing, options), labels, options.temperature, uniforms())
        steps = list(self._steps(prefill, labels, healings, uniforms))

        # Lay the streams end to end.
        counts = np.bincount(np.concatenate([step.streams for step in steps]))
        ends = counts.cumsum()
        starts = ends - counts
        tokens, log_probs = np.empty(ends[-1], np.int64), np.empty(ends[-1])
        for number, step in enumerate(steps):
            places = starts[step.streams] + number
            tokens[places], log_probs[places] = step.tokens, step.log_probs
        names = [prefill.labels[label] for label in labels.tolist()]
        if self._tokenizer.by_character and not options.allow_unk:
            ended = tokens[ends - 1] == EOS
            joined = self._code_points.take(tokens).tobytes().decode("utf-32-le")
            spans = zip(starts.tolist(), (ends - ended).tolist(), strict=True)
            texts = [self._prompt + joined[start:end] for start, end in spans]
            finishes = ["eos" if each else "length" for each in ended.tolist()]
            return Drafts(texts, finishes, np.add.reduceat(log_probs, starts).tolist(), names)

        drafts = Drafts([], [], [], names)
        for label, healing, start, end in np.column_stack([labels, healings, starts, ends]).tolist():
            text, finish, used = self._decoded(prefill.healings[healing], tokens[start:end].tolist())
            drafts.texts.append(self._prompt + text)
            drafts.finishes.append(finish)
            drafts.log_probs.append(
                prefill.healing_log_probs.item(label, healing) + log_probs[start:][:used].sum().item()
            )
        return drafts

    def _steps(self, prefill: Prefill, labels: Ids, healings: Ids, uniforms: Callable[[], Doubles]) -> Iterator[_Rows]:
        """Streams that have been alike so far share one row of the network."""
        options, vocabulary = self._options, self._tokenizer.size
        streams, lengths = np.arange(len(healings)), np.zeros(len(healings), np.int64)
        pairs, rows = np.unique(labels * len(prefill.healings) + healings, return_inverse=True)
        inputs, state = prefill.inputs(*np.divmod(pairs, len(prefill.healings)))
        is_blank = np.array([self._must_add and not healing.text.strip() for healing in prefill.healings])
        must_go_on = is_blank[pairs % len(prefill.healings)]
        for _ in range(self._most_tokens):
            state, log_probs = predict_after(self._network, inputs, state, options.thread_count)
            logits, numbers = log_probs + self._bans, uniforms()[streams]
            tokens = draw_rows(filtered(logits, options), rows, options.temperature, numbers)
            if must_go_on.any() and (is_early := must_go_on[rows] & (tokens == EOS)).any():
                # A random number's later digits serve as a fresh one, so the other streams draw as they would have.
                logits[:, EOS], numbers = -np.inf, numbers[is_early] * 2**24 % 1
                tokens[is_early] = draw_rows(filtered(logits, options), rows[is_early], options.temperature, numbers)
            yield _Rows(streams, tokens, log_probs[rows, tokens])
            lengths += self._least_lengths[tokens]
            if not len(going := np.flatnonzero((tokens != EOS) & (lengths < self._max_length))):
                return
            streams, lengths = streams[going], lengths[going]
            pairs, rows = np.unique(rows[going] * vocabulary + tokens[going], return_inverse=True)
            parents, inputs = np.divmod(pairs, vocabulary)
            state, must_go_on = state.select(parents), must_go_on[parents] & self._is_blank[inputs]

    def _first_logits(self, prefill: Prefill) -> tuple[Floats, Floats]:
        if self._first is None or self._first[0] is not prefill:
            self._first = prefill, prefill.first_logits(self._network, self._must_add)
        return self._first[1]

    def _decoded(self, healing: Healing, tokens: list[int]) -> tuple[str, str, int]:
        """A stream's text, how it finished, and how many of its tokens came before the limit."""
        text, spell = healing.text, self._speller(healing.after_word)
        for used, token in enumerate(tokens):
            if len(text) >= self._max_length:
                return text[: self._max_length], "length", used
            text += spell(token)
        return text[: self._max_length], "eos" if tokens[-1] == EOS else "length", len(tokens)

    def _choose(self, logits: Floats, accepts: Callable[[int], bool] | None, temperature: float) -> int:
        """Draw until an index is accepted. Those that are not get -inf in `logits`."""
        options = self._options
        while accepts is None or logits.max() > -np.inf:
            index = draw(filtered(logits, options), temperature, self._random.random())
            if accepts is None or accepts(index):
                return index
            logits[index] = -np.inf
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
    def _is_blank(self) -> Flags:
        return np.array([piece.decode(errors="replace").isspace() for piece in self._tokenizer.pieces])

    @cached_property
    def _least_lengths(self) -> Ids:
        """The characters that each token adds for certain."""
        return np.array(list(map(len, self._pieces)))

    @cached_property
    def _code_points(self) -> np.ndarray:
        return np.array([0, 0, *map(ord, self._pieces[UNK + 1 :])], "<u4")
