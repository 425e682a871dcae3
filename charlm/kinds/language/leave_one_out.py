"""Scoring a model's own corpus as if it were new: each text's entry in the index is hidden while that text is read."""

import math
from collections.abc import Sequence

import numpy as np

from charlm.arrays import Doubles, Ids
from charlm.kinds.language.likelihood import log_probs_with_hidden
from charlm.kinds.language.results import Score
from charlm.kinds.language.runtime import Runtime
from charlm.layers.counts_reference import MATCH_LIMIT, matching_rows
from charlm.layers.index import Index
from charlm.text.tokenizers import EOS, Tokens

_MOST_CANDIDATES = 1024  # of one text's places in the index. A text with more is common, and stays as it is


def bits_as_new(runtime: Runtime, scores: Sequence[Score], unit: str, threads: int) -> Doubles:
    """The bits per character of scored texts. Those that the index holds are scored again without their entries."""
    bits = np.array([score.bits_per_char for score in scores], float)
    index, tokenizer = runtime.network.inputs.index, runtime.tokenizer
    if not (scores and index and len(index.order)):
        return bits
    encoded = tokenizer.encode([score.text for score in scores])
    starts = np.append(0, encoded.ends[:-1])
    hidden = _entries(index, encoded.ids, starts, encoded.ends - 1, [EOS, tokenizer.newline or EOS])
    if not len(found := np.flatnonzero(hidden[:, 1])):
        return bits
    start, ending = runtime.start(None), runtime.other_ending(unit)
    spans = starts[found], encoded.ends[found], hidden[found]
    by_label = [
        share + log_probs_with_hidden(runtime.network, encoded.ids, *spans, label, threads, ending)
        for label, share in enumerate(start.log_weights)
    ]
    for place, log_prob in zip(found.tolist(), np.logaddexp.reduce(by_label).tolist(), strict=True):
        bits[place] = -(log_prob + scores[place].unknown_log_prob) / math.log(2) / scores[place].characters
    return bits


def _entries(index: Index, ids: Tokens, starts: Ids, ends: Ids, borders: list[int]) -> Ids:
    """For each text, the range [N, 2] of the index from its first entry to its last, or zeros if it has none.

    An entry has one of `borders` on each side. It is sought by the rarest of a few of the text's contexts.
    """
    text, hidden = ids.astype(index.text.dtype), np.zeros((len(starts), 2), np.int64)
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
            entries = [
                place for place in places.tolist() if np.array_equal(index.text[place:][: end - start], text[start:end])
            ]
            hidden[number] = (min(entries), max(entries) + end - start + 1) if entries else 0
    return hidden
