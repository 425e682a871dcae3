"""Where a text's tokens lie, so that scores can be regrouped by word or compared across tokenizers."""

import numpy as np

from charlm.arrays import Ids
from charlm.text.tokenizers import Tokenizer


def token_ends(tokenizer: Tokenizer, text: str) -> Ids:
    """The offset in the text's UTF-8 after each of its tokens. EOS takes one byte past the end."""
    encoded, data = tokenizer.encode([text]), text.encode()
    surfaces = tokenizer.surfaces(encoded)[:-1]
    if not tokenizer.pretokenized:
        return np.cumsum([*map(len, surfaces), 1], dtype=np.int64)
    # Fields do not record the whitespace between them, and <unk> comes back in capitals.
    ends, data = [0], data.lower()
    for surface in surfaces:
        field = surface.removeprefix(b" ").lower()
        ends.append(data.index(field, ends[-1]) + len(field))
    return np.array([*ends[1:], len(data) + 1], np.int64)


def byte_offsets(text: str) -> Ids:
    """The offset in the text's UTF-8 of each character, and of its end."""
    data = np.frombuffer(text.encode() + b"\0", np.uint8)
    return np.flatnonzero(data & 0xC0 != 0x80)
