"""Choosing a token: temperature, then top-k, then top-p."""

import numpy as np

from charlm.arrays import Doubles, Flags, Floats, Ids
from charlm.kinds.language.config import StoredLanguageModel
from charlm.kinds.language.options import SampleOptions
from charlm.layers import draw
from charlm.text.tokenizers import UNK

_SMALL_VOCABULARY = 160  # above this, a compiled call for each draw is quicker than array operations on all
_LEAST_TEMPERATURE = 1e-200


def filtered(log_probs: Floats, options: SampleOptions) -> Floats:
    """Each row with -inf for the tokens that top-k and top-p rule out."""
    if options.temperature and (options.top_k or options.top_p):
        return np.where(survivors(log_probs, options), log_probs, -np.inf)
    return log_probs


def draw_rows(logits: Floats, rows: Ids, temperature: float, uniforms: Doubles) -> Ids:
    """For each of `rows`, the column of `logits` that its uniform number in [0, 1) picks."""
    if not temperature:
        likeliest: Ids = logits.argmax(axis=1)
        return likeliest[rows]
    if logits.shape[1] > _SMALL_VOCABULARY:
        pairs = zip(rows.tolist(), uniforms.tolist(), strict=True)
        return np.array([draw(logits[row], temperature, uniform) for row, uniform in pairs], np.int64)
    # With the columns first, each operation runs over long stretches of memory.
    columns = logits.T.astype(np.float64, order="C")
    cumulative = np.exp((columns - columns.max(axis=0)) / max(temperature, _LEAST_TEMPERATURE))
    for column in range(1, len(cumulative)):
        cumulative[column] += cumulative[column - 1]
    cumulative = cumulative.take(rows, axis=1)
    drawn: Ids = (cumulative <= uniforms * cumulative[-1]).sum(axis=0, dtype=np.uint8).astype(np.int64)
    return drawn


def survivors(log_probs: Floats, options: SampleOptions) -> Flags:
    """Which tokens of each row pass top-k and top-p, ties included. The temperature must be above 0."""
    likeliest = np.sort(log_probs)[..., ::-1][..., : options.top_k]
    if options.top_p is None or options.top_p == 1:
        return log_probs >= likeliest[..., -1:]
    gaps = np.subtract(likeliest, likeliest[..., :1], dtype=np.float64) / max(options.temperature, _LEAST_TEMPERATURE)
    cumulative = np.exp(gaps).cumsum(axis=-1)
    enough = cumulative >= options.top_p * cumulative[..., -1:]
    kept: Flags = log_probs >= likeliest.max(axis=-1, keepdims=True, where=enough, initial=-np.inf)
    return kept


def banned_tokens(stored: StoredLanguageModel, allow_unk: bool) -> Floats:
    """-inf for UNK, and for the byte pieces that no sequence can hold; 0 for the rest."""
    impossible = {b"\0", b"\r"} | ({b"\n"} if stored.corpus.unit == "line" else set())
    bans = np.array([-np.inf if piece in impossible else 0 for piece in stored.tokenizer.pieces], np.float32)
    bans[UNK] = 0 if allow_unk and not stored.tokenizer.has_bytes else -np.inf
    return bans
