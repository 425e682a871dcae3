"""Scoring a model's own corpus as if it were new: each text's entry in the index is hidden while that text is read."""

import math
from collections.abc import Sequence

import numpy as np

from charlm.arrays import Doubles, Ids
from charlm.kinds.language.likelihood import log_probs_with_hidden
from charlm.kinds.language.results import Score
from charlm.kinds.language.runtime import Runtime
from charlm.layers.counts_reference import MATCH_LIMIT, matching_rows
from charlm.text.tokenizers import EOS, Encoded

_MOST_CANDIDATES = 1024  # of one text's places in the index. A text with more is common, and stays as it is


def bits_as_new(runtime: Runtime, scores: Sequence[Score], unit: str, threads: int) -> Doubles:
    """The bits per character of scored texts. Those that the index holds are scored again without their entries."""
    bits = np.array([score.bits_per_char for score in scores], float)
    if not (scores and runtime.stored.architecture.counted_tokens):
        return bits
    encoded = runtime.tokenizer.encode([score.text for score in scores])
    sizes, hidden = np.diff(encoded.ends, prepend=0), index_entries(runtime, encoded)
    if not len(found := np.flatnonzero(hidden[:, 1])):
        return bits
    ids, sizes, ending = encoded.ids[(hidden[:, 1] > 0).repeat(sizes)], sizes[found], runtime.other_ending(unit)
    by_label = []
    for label, share in enumerate(runtime.start(None).log_weights):
        figures = log_probs_with_hidden(runtime.network, ids, sizes, hidden[found], label, EOS, threads, ending)
        by_label.append(share + np.add.reduceat(figures[:, 0], sizes.cumsum() - sizes, dtype=np.float64))
    for place, log_prob in zip(found.tolist(), np.logaddexp.reduce(by_label).tolist(), strict=True):
        bits[place] = -(log_prob + scores[place].unknown_log_prob) / math.log(2) / scores[place].characters
    return bits


def index_entries(runtime: Runtime, encoded: Encoded) -> Ids:
    """For each text, the range [N, 2] of the index from its first entry to its last, or zeros if it has none.

    An entry has a line end on each side. It is sought by the rarest of a few of the text's contexts.
    """
    index, ends, borders = runtime.network.inputs.index, encoded.ends - 1, [EOS, runtime.tokenizer.newline or EOS]
    starts, hidden = np.append(0, ends[:-1] + 1), np.zeros((len(ends), 2), np.int64)
    if not (index and len(index.order)):
        return hidden
    text = encoded.ids.astype(index.text.dtype)
    cuts = np.stack([np.minimum(starts + MATCH_LIMIT, ends), (starts + ends + 1) // 2, ends])
    firsts, lasts = (
        rows.reshape(cuts.shape)
        for rows in matching_rows(index.text, index.order, text, cuts.ravel(), (cuts - starts).ravel())
    )
    is_border = np.isin(np.arange(max(borders) + 2), borders)
    rarest, matches = (lasts - firsts).argmin(axis=0), (lasts - firsts).min(axis=0)
    for number in np.flatnonzero((matches > 0) & (ends > starts)).tolist():
        cut, start, end = rarest[number], starts[number], ends[number]
        places = index.order[firsts[cut, number] : lasts[cut, number]].astype(np.int64) - (cuts[cut, number] - start)
        for offset in (-1, end - start):
            places = places[is_border.take(index.text.take(places + offset, mode="clip"), mode="clip")]
        if len(places) <= _MOST_CANDIDATES:
            wanted = text[start:end].tobytes()
            entries = [
                place for place in places.tolist() if index.text[place : place + end - start].tobytes() == wanted
            ]
            hidden[number] = (min(entries), max(entries) + end - start + 1) if entries else 0
    return hidden
