"""The log probability of each token of many sequences, in bounded memory."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from charlm.arrays import Floats, Ids
from charlm.kinds.language.network import Network, Outputs, State
from charlm.text.tokenizers import EOS, Tokens

_GROUP_ROWS = 512
_WORKERS = 2  # each holds a block of logits, so more would cost memory
_BLOCK_TOKENS = 1024
_BLOCK_LOGITS, _FEWEST_LOGIT_ROWS = 2**18, 48


def separate_log_probs(
    network: Network,
    ids: Tokens,
    ends: Ids,
    order: Sequence[int],
    threads: int,
    ending: int | None = None,
    start: State | None = None,
) -> Floats:
    """Score sequences, which lie end to end in `ids`, each from the start state.

    Neighbours in `order` share the work on a common prefix. The token `ending` counts as another way to say EOS.
    """
    log_probs = np.empty(len(ids), np.float32)
    starts = np.concatenate([[0], ends[:-1]])
    groups = [np.array(order[first : first + _GROUP_ROWS]) for first in range(0, len(order), _GROUP_ROWS)]

    def score(group: Ids, kernel_threads: int) -> None:
        _score_group(
            network, ids, starts[group], ends[group], log_probs, kernel_threads, ending, start or network.start()
        )

    if threads == 1 or len(groups) < 2 * _WORKERS:
        for group in groups:
            score(group, threads)
        return log_probs
    # One worker's NumPy calls then overlap another's kernels, which release the GIL.
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_WORKERS, initializer=partial(np.seterr, **np.geterr())) as workers:
        list(workers.map(lambda group: score(group, threads // _WORKERS), groups))
    return log_probs


def carried_log_probs(network: Network, ids: Tokens, state: State, threads: int) -> tuple[Floats, State]:
    """Score whole sequences as one stream, which goes on from `state`."""
    log_probs = np.empty(len(ids), np.float32)
    previous = EOS
    for start in range(0, len(ids), _BLOCK_TOKENS):
        targets = ids[start : start + _BLOCK_TOKENS].astype(np.int64)
        outputs, state = network.read(np.append(previous, targets[:-1])[:, None], state, threads)
        log_probs[start : start + _BLOCK_TOKENS] = _pick(network, outputs[:, 0], targets, threads, None)
        previous = targets[-1]
    return log_probs, state


def _score_group(
    network: Network,
    ids: Tokens,
    places: Ids,
    ends: Ids,
    log_probs: Floats,
    threads: int,
    ending: int | None,
    state: State,
) -> None:
    """Advance all sequences together, a block of steps at a time. Those that have been alike so far share a row."""
    rows = np.zeros(len(places), np.int64)
    previous = np.full(len(places), EOS, np.int64)
    while len(places):
        steps = min(max(1, _BLOCK_TOKENS // len(places)), int((ends - places).max()))
        positions = places + np.arange(steps)[:, None]
        inside = positions < ends
        targets = np.where(inside, ids.take(positions, mode="clip"), np.int64(EOS))
        differs = (rows[1:] != rows[:-1]) | (targets[:, 1:] != targets[:, :-1]).any(axis=0)
        leaders = np.flatnonzero(np.append(True, differs))

        led = targets.take(leaders, axis=1)
        inputs = np.concatenate([previous[None, leaders], led[:-1]])
        outputs, state = network.read(inputs, state.select(rows[leaders]), threads)
        picked = _pick(network, outputs.flat(), led.ravel(), threads, ending).reshape(led.shape)
        rows = np.append(0, differs.cumsum())
        log_probs[positions[inside]] = picked[:, rows][inside]

        unfinished = places + steps < ends
        places, ends, rows = places[unfinished] + steps, ends[unfinished], rows[unfinished]
        previous = targets[-1, unfinished]


def _pick(network: Network, outputs: Outputs, targets: Ids, threads: int, ending: int | None) -> Floats:
    picked = np.empty(len(targets), np.float32)
    chunk = max(_FEWEST_LOGIT_ROWS, _BLOCK_LOGITS // network.architecture.vocabulary)
    for start in range(0, len(targets), chunk):
        part = slice(start, start + chunk)
        log_probs = network.log_probs(outputs[part], threads)
        if ending is not None:
            final = np.flatnonzero(targets[part] == EOS)
            log_probs[final, EOS] = np.logaddexp(log_probs[final, EOS], log_probs[final, ending])
        picked[part] = log_probs[np.arange(len(log_probs)), targets[part]]
    return picked
