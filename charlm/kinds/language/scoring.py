"""The probabilities of texts and of the next token. An UNK also pays for its text, by the spelling model."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import overload

import numpy as np

from charlm.arrays import Doubles, Floats, Ids
from charlm.kinds.language.incremental import IncrementalScorer, TextState
from charlm.kinds.language.likelihood import separate_log_probs
from charlm.kinds.language.network import LanguageNetwork
from charlm.kinds.language.options import NextOptions, ScoreOptions
from charlm.kinds.language.prefill import Position
from charlm.kinds.language.preprocessing import ends_in_word
from charlm.kinds.language.results import Perplexity, Prediction, Score, Step, SteppedScore, Totals
from charlm.kinds.language.runtime import Runtime
from charlm.text.tokenizers import UNK, Encoded, Tokenizer

_NAMED_UNKNOWNS = 8


def score_texts(
    runtime: Runtime, scorer: IncrementalScorer, texts: Sequence[str], options: ScoreOptions
) -> list[Score]:
    """Score clean texts, each by itself."""
    network, tokenizer, ending = runtime.network, runtime.tokenizer, runtime.other_ending(options.unit)
    if runtime.stored.corpus.unwrap or runtime.stored.corpus.strip:
        texts = list(map(runtime.as_scored, texts))
    origin = runtime.start(options.label)
    if not texts:
        return []
    context = scorer.start(options) if options.context or not options.bos else None
    if context:
        origin = context.stops[0].position
    encoded = tokenizer.encode([scorer.joined(context, text).rstrip() for text in texts] if context else texts)
    log_probs = _mixture(network, origin, encoded, _sorted_order(texts), options.thread_count, ending)
    if context and context.tokens:
        encoded, log_probs = _without_context(tokenizer, context, encoded, log_probs)

    ends = encoded.ends
    starts = np.append(0, ends[:-1])
    if not options.eos:
        log_probs[ends - 1] = 0
    sums = np.add.reduceat(log_probs, starts, dtype=np.float64).tolist()
    eos, kind = options.eos, SteppedScore if options.tokens else Score
    scores = [
        kind(text=text, log_prob=log_prob, tokens=tokens, characters=len(text) + eos)
        for text, log_prob, tokens in zip(texts, sums, (ends - starts - 1 + eos).tolist(), strict=True)
    ]
    unknown_places = np.flatnonzero(encoded.ids == UNK)
    for owner, unknown in zip(ends.searchsorted(unknown_places, side="right").tolist(), encoded.unknown, strict=True):
        _add_unknown(scores[owner], tokenizer, unknown)
    if options.tokens:
        unknowns = iter(encoded.unknown)
        for score, first in zip(scores, starts.tolist(), strict=True):
            own = slice(first, first + score.tokens)
            tokens = Encoded(encoded.ids[own], list(islice(unknowns, score.unknown)))
            score.steps = Steps(tokenizer, tokens, log_probs[own])
    return scores


def label_log_probs(runtime: Runtime, texts: Sequence[str], threads: int) -> Doubles:
    """log P(label, text) [texts, labels], without the spelling of unknown tokens, which is the same for all labels."""
    start = runtime.start(None)
    if not texts:
        return np.empty((0, len(start.log_weights)))
    encoded = runtime.tokenizer.encode(list(map(runtime.as_scored, texts)))
    starts = np.append(0, encoded.ends[:-1])
    rows = _by_row(runtime.network, start, encoded, _sorted_order(texts), threads, runtime.other_ending("line"))
    given_label = [np.add.reduceat(log_probs, starts, dtype=np.float64) for log_probs in rows]
    joint: Doubles = np.stack(given_label, axis=1) + start.log_weights
    return joint


def total_score(
    runtime: Runtime, batches: Iterable[Sequence[str]], unit: str, carry: bool, label: str | None, threads: int
) -> Perplexity:
    """The sum over a stream of clean sequences of this unit."""
    network, tokenizer, ending = runtime.network, runtime.tokenizer, runtime.other_ending(unit)
    total, position = Perplexity(), runtime.start(label)
    for texts in batches:
        encoded = tokenizer.encode(texts)
        if carry:
            previous, position = position, position.scored(network, encoded.ids, threads)
            total.log_prob += position.log_prob - previous.log_prob
        else:
            log_probs = _mixture(network, position, encoded, _sorted_order(texts), threads, ending)
            total.log_prob += float(log_probs.sum(dtype=np.float64))
        total.sequences += len(texts)
        total.tokens += len(encoded.ids)
        total.characters += sum(map(len, texts)) + len(texts)
        for unknown in encoded.unknown:
            _add_unknown(total, tokenizer, unknown)
    return total


def first_unknowns(texts: Iterable[str]) -> tuple[str, ...]:
    """The first few distinct texts, enough for a note."""
    return tuple(islice(filter(None, dict.fromkeys(texts)), _NAMED_UNKNOWNS))


def _sorted_order(texts: Sequence[str]) -> Ids:
    return np.array(sorted(range(len(texts)), key=texts.__getitem__))


def _by_row(
    network: LanguageNetwork, start: Position, encoded: Encoded, order: Ids, threads: int, ending: int | None
) -> Iterator[Floats]:
    """The log probabilities of all the tokens, under each label in turn."""
    predicted, ends = start.predict(network), encoded.ends
    for row in range(len(start.log_weights)):
        yield separate_log_probs(network, predicted.select(np.array([row])), encoded.ids, ends, order, threads, ending)


def _mixture(
    network: LanguageNetwork, start: Position, encoded: Encoded, order: Ids, threads: int, ending: int | None
) -> Floats:
    """Each token's log probability, with the labels weighted by the text before it."""
    rows = _by_row(network, start, encoded, order, threads, ending)
    if len(start.log_weights) == 1:
        return next(rows)
    ends = encoded.ends
    starts = np.append(0, ends[:-1])
    prefixes = np.full(len(encoded.ids), -np.inf)  # the mixture's log probability of each text up to each token
    for log_share, log_probs in zip(start.log_weights - start.log_prob, rows, strict=True):
        running = log_probs.cumsum(dtype=np.float64)
        earlier_texts = np.append(0, running[ends[:-1] - 1]).repeat(ends - starts)
        np.logaddexp(prefixes, log_share + running - earlier_texts, out=prefixes)
    steps = np.diff(prefixes, prepend=0)
    steps[starts] = prefixes[starts]
    return steps.astype(np.float32)


def _without_context(
    tokenizer: Tokenizer, context: TextState, encoded: Encoded, log_probs: Floats
) -> tuple[Encoded, Floats]:
    """Remove the context's last tokens from each text. If a text retokenized them, correct its first token's score."""
    is_own = np.ones(len(encoded.ids), bool)
    spellings = np.zeros(len(encoded.ids))
    spellings[encoded.ids == UNK] = list(map(tokenizer.spelling_log_prob, encoded.unknown))
    context_log_prob = context.log_prob - context.stops[0].position.log_prob
    for start in np.append(0, encoded.ends[:-1]).tolist():
        first = start + context.kept(encoded.ids[start : start + len(context.tokens)].tolist())
        is_own[start:first] = False
        log_probs[first] += (log_probs[start:first] + spellings[start:first]).sum() - context_log_prob
    unknown = [text for text, own in zip(encoded.unknown, is_own[encoded.ids == UNK], strict=True) if own]
    return Encoded(encoded.ids[is_own], unknown), log_probs[is_own]


def _add_unknown(total: Totals, tokenizer: Tokenizer, unknown: str) -> None:
    spelling = tokenizer.spelling_log_prob(unknown)
    total.log_prob += spelling
    total.unknown_log_prob += spelling
    total.unknown += 1
    if unknown and len(total.unknown_texts) < _NAMED_UNKNOWNS and unknown not in total.unknown_texts:
        total.unknown_texts += (unknown,)


class Steps(Sequence[Step]):
    """A text's per-token scores, built lazily: a list of them takes a hundred times the text's memory."""

    def __init__(self, tokenizer: Tokenizer, tokens: Encoded, log_probs: Floats) -> None:
        self._tokenizer, self._tokens, self._log_probs = tokenizer, tokens, log_probs

    def __len__(self) -> int:
        return len(self._log_probs)

    def __iter__(self) -> Iterator[Step]:
        tokenizer, unknowns = self._tokenizer, iter(self._tokens.unknown)
        for token, log_prob in zip(self._tokens.ids.data, self._log_probs.data, strict=True):
            if token == UNK:
                unknown = next(unknowns)
                yield Step(unknown or tokenizer.label(UNK), log_prob + tokenizer.spelling_log_prob(unknown), True)
            else:
                yield Step(tokenizer.label(token), log_prob)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> list[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | list[Step]:
        return self._listed[index]

    def surfaces(self) -> list[bytes]:
        """The surface text of each token."""
        return self._tokenizer.surfaces(self._tokens)

    @cached_property
    def _listed(self) -> list[Step]:
        return list(self)


def predict(runtime: Runtime, text: str, options: NextOptions) -> tuple[list[Prediction], list[str]]:
    """The likeliest next tokens, and the parts of `text` that the model does not know."""
    network, tokenizer = runtime.network, runtime.tokenizer
    *finished, last = runtime.sequences(runtime.prompt(text))
    context, space = runtime.encode_open(last)
    start = runtime.after_sequences(runtime.start(options.label), finished)
    position = start.given(network, context.ids[:-1], options.thread_count)

    possible = (_spaced_tokens(tokenizer, context) if space else []) or list(range(tokenizer.size))
    probs = np.exp(position.mixed(position.predict(network).log_probs)[possible])
    probs /= probs.sum()
    # A byte piece can have the text of an ordinary piece, whose id is higher.
    ordinary = {piece: token for token, piece in enumerate(tokenizer.pieces) if len(piece) == 1}
    predictions = []
    for index in np.argsort(-probs, kind="stable")[: options.k or None].tolist():
        token = possible[index]
        piece = tokenizer.pieces[token]
        label = tokenizer.label(token) if ordinary.get(piece, token) == token else f"<0x{piece[0]:02X}>"
        predictions.append(Prediction(label, float(probs[index])))
    return predictions, [unknown for unknown in context.unknown if unknown]


def _spaced_tokens(tokenizer: Tokenizer, context: Encoded) -> list[int]:
    """The tokens that would begin with a space, written or implied, after `context`."""
    is_implied = ends_in_word(tokenizer, context)
    pieces = enumerate(zip(tokenizer.pieces, tokenizer.words, strict=True))
    return [token for token, (piece, is_word) in pieces if piece[:1] == b" " or (is_word and is_implied)]
