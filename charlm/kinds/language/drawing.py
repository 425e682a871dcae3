"""Choosing one token: temperature, then top-k, then top-p."""

import numpy as np

from charlm.arrays import Flags, Floats
from charlm.kinds.language.modelfile import ModelParts
from charlm.kinds.language.options import SampleOptions
from charlm.layers import draw
from charlm.text.tokenizers import UNK


def choose(log_probs: Floats, options: SampleOptions, uniform: float) -> int:
    """The token that a uniform number in [0, 1) picks."""
    if options.temperature and (options.top_k or options.top_p):
        log_probs = np.where(survivors(log_probs, options), log_probs, -np.inf)
    return draw(log_probs, options.temperature, uniform)


def survivors(log_probs: Floats, options: SampleOptions) -> Flags:
    """Which tokens of each row pass top-k and top-p, ties included. The temperature must be above 0."""
    likeliest = np.sort(log_probs)[..., ::-1][..., : options.top_k]
    if options.top_p is None or options.top_p == 1:
        return log_probs >= likeliest[..., -1:]
    gaps = np.subtract(likeliest, likeliest[..., :1], dtype=np.float64) / max(options.temperature, 1e-200)
    cumulative = np.exp(gaps).cumsum(axis=-1)
    enough = cumulative >= options.top_p * cumulative[..., -1:]
    kept: Flags = log_probs >= likeliest.max(axis=-1, keepdims=True, where=enough, initial=-np.inf)
    return kept


def banned_tokens(parts: ModelParts, allow_unk: bool) -> Floats:
    """-inf for UNK, and for the byte pieces that no sequence can hold; 0 for the rest."""
    impossible = {b"\0", b"\r"} | ({b"\n"} if parts.corpus.unit == "line" else set())
    bans = np.array([-np.inf if piece in impossible else 0 for piece in parts.tokenizer.pieces], np.float32)
    bans[UNK] = 0 if allow_unk and parts.tokenizer.kind != "sentencepiece" else -np.inf
    return bans
