"""Scores of texts: the network's log probabilities, the spelling of what is unknown, and the counts."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from charlm.arrays import Floats
from charlm.kinds.language.likelihood import carried_log_probs, separate_log_probs
from charlm.kinds.language.network import Network, State
from charlm.kinds.language.options import ScoreOptions
from charlm.kinds.language.results import Perplexity, Score, Step
from charlm.text.tokenizers import UNK, Encoded, Tokenizer

_NAMED_UNKNOWNS = 8


def score_texts(
    network: Network, tokenizer: Tokenizer, texts: Sequence[str], options: ScoreOptions, ending: int | None
) -> list[Score]:
    """Score clean texts, each from the start state. The token `ending` may end a text as well as EOS."""
    if not texts:
        return []
    encoded = tokenizer.encode(texts)
    ends = encoded.ends
    starts = np.append(0, ends[:-1])
    log_probs = separate_log_probs(network, encoded.ids, ends, _sorted_order(texts), options.thread_count, ending)
    if not options.eos:
        log_probs[ends - 1] = 0
    sums = np.add.reduceat(log_probs, starts, dtype=np.float64).tolist()
    lengths = (ends - starts - 1).tolist()
    scores = [
        Score(text=text, log_prob=log_prob, tokens=length + options.eos, characters=len(text) + options.eos)
        for text, log_prob, length in zip(texts, sums, lengths, strict=True)
    ]
    owners = ends.searchsorted(np.flatnonzero(encoded.ids == UNK), side="right").tolist()
    for owner, unknown in zip(owners, encoded.unknown, strict=True):
        _add_unknown(scores[owner], tokenizer, unknown)
    if options.tokens:
        steps = _steps(tokenizer, encoded, log_probs)
        for score, start in zip(scores, starts.tolist(), strict=True):
            score.steps = steps[start : start + score.tokens]
    return scores


def total_score(
    network: Network,
    tokenizer: Tokenizer,
    batches: Iterable[Sequence[str]],
    carry: bool,
    threads: int,
    ending: int | None = None,
    start: State | None = None,
) -> Perplexity:
    """The sum over a stream of clean sequences. Without carry, `ending` is as in `score_texts`."""
    total, state = Perplexity(), start or network.start()
    for texts in batches:
        encoded = tokenizer.encode(texts)
        if carry:
            log_probs, state = carried_log_probs(network, encoded.ids, state, threads)
        else:
            log_probs = separate_log_probs(
                network, encoded.ids, encoded.ends, _sorted_order(texts), threads, ending, start
            )
        total.log_prob += float(log_probs.sum(dtype=np.float64))
        total.sequences += len(texts)
        total.tokens += len(log_probs)
        total.characters += sum(map(len, texts)) + len(texts)
        for unknown in encoded.unknown:
            _add_unknown(total, tokenizer, unknown)
    return total


def first_unknowns(texts: Iterable[str]) -> tuple[str, ...]:
    """The first few distinct texts, enough for a note."""
    return tuple(islice(filter(None, dict.fromkeys(texts)), _NAMED_UNKNOWNS))


def _sorted_order(texts: Sequence[str]) -> list[int]:
    return sorted(range(len(texts)), key=texts.__getitem__)


def _add_unknown(total: Score | Perplexity, tokenizer: Tokenizer, unknown: str) -> None:
    spelling = tokenizer.spelling_log_prob(unknown)
    total.log_prob += spelling
    total.unknown_log_prob += spelling
    total.unknown += 1
    if unknown and len(total.unknown_texts) < _NAMED_UNKNOWNS and unknown not in total.unknown_texts:
        total.unknown_texts += (unknown,)


def _steps(tokenizer: Tokenizer, encoded: Encoded, log_probs: Floats) -> list[Step]:
    unknowns = iter(encoded.unknown)
    steps = []
    for token, log_prob in zip(encoded.ids.tolist(), log_probs.tolist(), strict=True):
        if token == UNK:
            unknown = next(unknowns)
            steps.append(Step(unknown or tokenizer.label(UNK), log_prob + tokenizer.spelling_log_prob(unknown), True))
        else:
            steps.append(Step(tokenizer.label(token), log_prob))
    return steps
