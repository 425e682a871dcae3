"""The likeliest tokens after a text."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from charlm.arrays import Floats
from charlm.kinds.language.network import Network, Stream
from charlm.kinds.language.prompts import checked_prompt, ends_in_word, read_tokens
from charlm.text.tokenizers import EOS, Encoded, Tokenizer


@dataclass(frozen=True, slots=True)
class Prediction:
    token: str
    prob: float

    def as_json(self) -> dict[str, Any]:
        return {"token": self.token, "prob": self.prob}


def predict(network: Network, tokenizer: Tokenizer, text: str, count: int) -> tuple[list[Prediction], list[str]]:
    """The `count` likeliest next tokens, or all for 0, and the parts of `text` that the model does not know."""
    context, possible = _context(tokenizer, checked_prompt(text))
    probs = np.exp(_log_probs_after(network, context)[possible].astype(np.float64))
    probs /= probs.sum()
    # A byte piece can have the text of an ordinary piece, whose id is higher.
    ordinary = {piece: token for token, piece in enumerate(tokenizer.pieces) if len(piece) == 1}
    predictions = []
    for index in np.argsort(-probs, kind="stable")[: count or None].tolist():
        piece = tokenizer.pieces[token := possible[index]]
        label = tokenizer.label(token) if ordinary.get(piece, token) == token else f"<0x{piece[0]:02X}>"
        predictions.append(Prediction(label, float(probs[index])))
    return predictions, [unknown for unknown in context.unknown if unknown]


def _context(tokenizer: Tokenizer, text: str) -> tuple[Encoded, list[int]]:
    """The tokens to read, and those that can follow. A lone space at the end is the start of the next token."""
    whole = tokenizer.encode([text])
    if tokenizer.kind != "char" and text.endswith(" "):
        shorter = tokenizer.encode([text[:-1]])
        if tokenizer.pretokenized or len(shorter.ids) < len(whole.ids):
            implied = ends_in_word(tokenizer, shorter)
            pieces = enumerate(zip(tokenizer.pieces, tokenizer.words, strict=True))
            if spaced := [token for token, (piece, word) in pieces if piece[:1] == b" " or (word and implied)]:
                return shorter, spaced
    return whole, list(range(tokenizer.size))


def _log_probs_after(network: Network, context: Encoded) -> Floats:
    ids: list[int] = [EOS, *context.ids[:-1].tolist()]
    return Stream(network, read_tokens(network, ids[:-1], network.start())).step(ids[-1])
