"""The log probability of each token of many sequences, in bounded memory."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from charlm.arrays import Floats, Ids
from charlm.kinds.language.network import LanguageNetwork, NetworkState, Outputs
from charlm.text.tokenizers import EOS, Tokens

_GROUP_ROWS = 512
_WORKERS = 2  # each holds a block of logits, so more would cost memory
_BLOCK_TOKENS = 1024
_BLOCK_LOGITS, _FEWEST_LOGIT_ROWS = 2**18, 48


class Predicted(NamedTuple):
    """The state of a batch, and each row's log probabilities [rows, V] for the next token."""

    state: NetworkState
    log_probs: Floats

    def select(self, rows: Ids) -> "Predicted":
        return Predicted(self.state.select(rows), self.log_probs[rows])


def predict_after(network: LanguageNetwork, tokens: Ids, state: NetworkState, threads: int = 1) -> Predicted:
    """Read one token in each row."""
    outputs, state = network.read(tokens[None], state, threads)
    return Predicted(state, network.log_probs(outputs.flat(), threads))


def separate_log_probs(
    network: LanguageNetwork,
    origin: Predicted,
    ids: Tokens,
    ends: Ids,
    order: Sequence[int] | Ids,
    threads: int,
    ending: int | None = None,
) -> Floats:
    """Score the sequences concatenated in `ids`, each starting from the single row of `origin`.

    Neighbours in `order` share the work on a common prefix. The token `ending` also counts as EOS.
    """
    state, firsts = origin
    log_probs = np.empty(len(ids), np.float32)
    starts = np.concatenate([[0], ends[:-1]])
    log_probs[starts] = with_ending(firsts[0], ending)[ids[starts]]
    ordered = np.asarray(order, np.int64)
    unfinished = ordered[(ends - starts)[ordered] > 1]
    groups = [unfinished[first : first + _GROUP_ROWS] for first in range(0, len(unfinished), _GROUP_ROWS)]

    def score(group: Ids, kernel_threads: int) -> None:
        _score_group(network, state, ids, starts[group] + 1, ends[group], log_probs, kernel_threads, ending)

    if threads == 1 or len(groups) < 2 * _WORKERS:
        for group in groups:
            score(group, threads)
        return log_probs
    # One worker's NumPy calls then overlap another's kernels, which release the GIL.
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_WORKERS, initializer=partial(np.seterr, **np.geterr())) as workers:
        list(workers.map(lambda group: score(group, threads // _WORKERS), groups))
    return log_probs


def log_probs_with_hidden(
    network: LanguageNetwork,
    ids: Tokens,
    sizes: Ids,
    hidden: Ids,
    label: int | Ids,
    opener: int,
    threads: int,
    ending: int | None,
) -> Floats:
    """Each token's log probability, and the entropy of its prediction [tokens, 2].

    Each sequence follows the token `opener`, and has its own range of the n-gram index masked.
    """
    opened = np.insert(ids, sizes.cumsum() - sizes, opener)
    figures, labels = np.zeros((len(opened), 2), np.float32), np.full(len(sizes), label)
    ends = (sizes + 1).cumsum()
    for first in range(0, len(sizes), _GROUP_ROWS):
        group = slice(first, first + _GROUP_ROWS)
        state = network.start(len(sizes[group]), labels[group])
        state = state._replace(history=state.history._replace(hidden=hidden[group]))
        _score_group(network, state, opened, (ends - sizes)[group], ends[group], figures, threads, ending)
    return np.delete(figures, ends - sizes - 1, axis=0)


def carried_log_probs(
    network: LanguageNetwork, ids: Tokens, state: NetworkState, threads: int, previous: int = EOS
) -> tuple[Floats, NetworkState]:
    """Score one stream in every row of `state`, which reads `previous` first.

    Gives the log probabilities [tokens, rows], and the state before the last token is read.
    """
    rows = state.recurrent.shape[1]
    log_probs = np.empty((len(ids), rows), np.float32)
    steps = max(1, _BLOCK_TOKENS // rows)
    for start in range(0, len(ids), steps):
        targets = ids[start : start + steps].astype(np.int64)
        inputs = np.append(previous, targets[:-1])
        outputs, state = network.read(inputs[:, None].repeat(rows, axis=1), state, threads)
        picked = _pick(network, outputs.flat(), targets.repeat(rows), threads, None)
        log_probs[start : start + steps] = picked.reshape(-1, rows)
        previous = int(targets[-1])
    return log_probs, state


def state_after(network: LanguageNetwork, ids: Tokens, state: NetworkState, threads: int) -> NetworkState:
    """The state of one row after `ids`, without computing any probabilities."""
    for start in range(0, len(ids), _BLOCK_TOKENS):
        _, state = network.read(ids[start : start + _BLOCK_TOKENS, None].astype(np.int64), state, threads)
    return state


def with_ending(log_probs: Floats, ending: int | None) -> Floats:
    """Log probabilities [..., V], with the probability of `ending` added to that of EOS."""
    if ending is None:
        return log_probs
    merged = log_probs.copy()
    merged[..., EOS] = np.logaddexp(log_probs[..., EOS], log_probs[..., ending])
    return merged


def _score_group(
    network: LanguageNetwork,
    state: NetworkState,
    ids: Tokens,
    places: Ids,
    ends: Ids,
    log_probs: Floats,
    threads: int,
    ending: int | None,
) -> None:
    """Advance all sequences together, a block of steps at a time. Those with the same prefix so far share a row.

    If `log_probs` has two columns, the second gets entropies.
    """
    rows = np.arange(len(places)) % len(state.labels)  # `state` has one row for all, or one for each
    while len(places):
        steps = min(max(1, _BLOCK_TOKENS // len(places)), int((ends - places).max()))
        # The first step of `tokens` is only an input, and the last only a target.
        positions = places + np.arange(-1, steps)[:, None]
        inside = positions < ends
        tokens = np.where(inside, ids.take(positions, mode="clip"), np.int64(EOS))
        differs = (rows[1:] != rows[:-1]) | (tokens[:, 1:] != tokens[:, :-1]).any(axis=0)
        leaders = np.flatnonzero(np.append(True, differs))

        led = tokens.take(leaders, axis=1)
        outputs, state = network.read(led[:-1], state.select(rows[leaders]), threads)
        picked = _pick(network, outputs.flat(), led[1:].ravel(), threads, ending, log_probs.ndim > 1)
        picked = picked.reshape(steps, -1, *log_probs.shape[1:])
        del outputs  # frees the large lookup results before the next block's are made
        rows = np.append(0, differs.cumsum())
        log_probs[positions[1:][inside[1:]]] = picked[:, rows][inside[1:]]

        unfinished = places + steps < ends
        places, ends, rows = places[unfinished] + steps, ends[unfinished], rows[unfinished]


def _pick(
    network: LanguageNetwork, outputs: Outputs, targets: Ids, threads: int, ending: int | None, entropy: bool = False
) -> Floats:
    picked = np.empty((len(targets), 1 + entropy), np.float32)
    chunk = max(_FEWEST_LOGIT_ROWS, _BLOCK_LOGITS // network.architecture.vocabulary)
    for start in range(0, len(targets), chunk):
        part = slice(start, start + chunk)
        log_probs = network.log_probs(outputs[part], threads)
        if entropy:
            # Rényi's, of order 1/2. It lies above the usual surprisal, by more where the model is unsure.
            picked[part, 1] = 2 * np.log(np.exp(log_probs / 2).sum(axis=1))
        if ending is not None:
            final = np.flatnonzero(targets[part] == EOS)
            log_probs[final] = with_ending(log_probs[final], ending)
        picked[part, 0] = log_probs[np.arange(len(log_probs)), targets[part]]
    return picked if entropy else picked[:, 0]
