"""Beam search, for many sources at once."""

from typing import NamedTuple

import numpy as np

from charlm.arrays import Ids
from charlm.kinds.translator.network import TranslatorNetwork
from charlm.text.tokenizers import EOS

_TOKENS_A_CHARACTER = 4  # bytes or jamo


class BeamResult(NamedTuple):
    log_prob: float
    ids: list[int]
    finish: str = "eos"  # or "length": the output goes on past its room, and `log_prob` is that of doing so


def beam_search(
    network: TranslatorNetwork, sources: Ids, room: Ids, widths: Ids, beam: int, wanted: int, threads: int
) -> list[list[BeamResult]]:
    """The likeliest outputs of `sources` [count, length], the best first. Their tokens' `widths` must fit in `room`.

    A longer output is never likelier than its start, so a search ends when `wanted` outputs beat all unfinished ones.
    """
    memory, state = network.encode(sources, threads)
    found: list[list[BeamResult]] = [[] for _ in sources]
    cut = [BeamResult(-np.inf, [], "length")] * len(sources)
    # The searches that are still going, each with a row of unfinished outputs. A place that is not in use has -inf.
    owners, to_beat = np.arange(len(sources)), np.full(len(sources), -np.inf)
    scores, left = np.zeros((len(sources), 1)), room[:, None]
    written = np.full((len(sources), 1, 1), EOS)
    while len(owners):
        log_probs, state, _ = network.step(memory, written[:, :, -1], state, threads)
        totals = log_probs.reshape(*scores.shape, -1) + scores[:, :, None]
        endings = totals[:, :, EOS].copy()
        totals[:, :, EOS] = -np.inf

        left = np.where(written.shape[2] > _TOKENS_A_CHARACTER * room[owners, None], -1, left)
        for search, place in zip(*np.nonzero((left < widths.max()) & (scores > -np.inf)), strict=True):
            too_wide = widths > left[search, place]
            log_prob = float(np.logaddexp.reduce(totals[search, place, too_wide]))
            totals[search, place, too_wide] = -np.inf
            if log_prob > cut[owners[search]].log_prob:
                cut[owners[search]] = BeamResult(log_prob, written[search, place, 1:].tolist(), "length")

        totals, searches = totals.reshape(len(owners), -1), np.arange(len(owners))[:, None]
        kept = min(beam, totals.shape[1])
        best = np.argpartition(totals, -kept, axis=1)[:, -kept:]
        scores = totals[searches, best]
        for search, place in zip(*np.nonzero(endings > scores.min(axis=1, keepdims=True)), strict=True):
            own = found[owners[search]]
            own.append(BeamResult(float(endings[search, place]), written[search, place, 1:].tolist()))
            if len(own) >= wanted:
                own.sort(reverse=True)
                to_beat[owners[search]] = own[wanted - 1].log_prob

        going = scores.max(axis=1) > to_beat[owners]
        searches, (places, tokens) = searches[going], np.divmod(best[going], len(widths))
        state = state[:, (searches * written.shape[1] + places).ravel()]
        written = np.concatenate([written[searches, places], tokens[:, :, None]], axis=2)
        left = left[searches, places] - widths[tokens]
        if not going.all():
            owners, scores, memory = owners[going], scores[going], memory[going]
    return [_ranked(own, too_long) for own, too_long in zip(found, cut, strict=True)]


def _ranked(found: list[BeamResult], cut: BeamResult) -> list[BeamResult]:
    """An output that was cut is given only where it beats all whole ones."""
    found.sort(reverse=True)
    return found if found and found[0].log_prob >= cut.log_prob else [cut, *found]
