"""The likeliest tokens after a text."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from charlm.kinds.language.options import NextOptions
from charlm.kinds.language.positions import Reader
from charlm.kinds.language.prompts import ends_in_word
from charlm.text.tokenizers import Encoded, Tokenizer


@dataclass(frozen=True, slots=True)
class Prediction:
    token: str
    prob: float

    def as_json(self) -> dict[str, Any]:
        return {"token": self.token, "prob": self.prob}


def predict(reader: Reader, text: str, options: NextOptions) -> tuple[list[Prediction], list[str]]:
    """The likeliest next tokens, and the parts of `text` that the model does not know."""
    network, tokenizer = reader.network, reader.tokenizer
    *finished, last = reader.sequences(reader.prompt(text))
    context, space = reader.encode_open(last)
    start = reader.after_sequences(reader.start(options.label), finished)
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
