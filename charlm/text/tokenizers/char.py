"""One token for each code point."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from charlm.text.tokenizers.base import EOS, UNK, Encoded, Tokenizer, most_frequent
from charlm.text.tokenizers.spelling import NewCharacters

_WINDOW = 2**20


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


def count_characters(batches: Iterable[Sequence[str]]) -> dict[str, int]:
    totals = np.zeros(0x110000, np.int64)
    for texts in batches:
        text = "".join(texts)
        for start in range(0, len(text), _WINDOW):
            counts = np.bincount(code_points(text[start : start + _WINDOW]))
            totals[: len(counts)] += counts
    return {chr(point): int(totals[point]) for point in np.flatnonzero(totals).tolist()}


class CharTokenizer(Tokenizer):
    kind = "char"
    by_character = True

    def __init__(self, tokens: Sequence[str]) -> None:
        super().__init__(len(tokens) + 2)
        self._tokens = list(tokens)
        points = [ord(token) for token in tokens]
        if len(set(points)) != len(points) or any(0xD800 <= point < 0xE000 for point in points):
            raise ValueError("the characters must be distinct, and valid Unicode")
        # The last entry stays UNK, and stands for every higher code point.
        self._ids = np.full(max(points, default=0) + 2, UNK, np.int32)
        self._ids[points] = np.arange(2, self.size)
        self._new = NewCharacters(tokens)

    @classmethod
    def learn(
        cls,
        batches: Iterable[Sequence[str]],
        characters: int,
        size: int | None,
        pretokenized: bool,
        parent: Self | None,
    ) -> Self:
        """The `size` most frequent characters, after all those of `parent`."""
        known = parent._tokens if parent else []
        return cls(list(dict.fromkeys(known + most_frequent(count_characters(batches), size))))

    def encode(self, texts: Sequence[str]) -> Encoded:
        text = "\0".join([*texts, ""])
        ids = np.empty(len(text), np.int32)
        for start in range(0, len(text), _WINDOW):
            ids[start : start + _WINDOW] = self._ids.take(code_points(text[start : start + _WINDOW]), mode="clip")
        ids[np.cumsum([len(each) + 1 for each in texts], dtype=np.intp) - 1] = EOS
        return Encoded(ids, [text[index] for index in np.flatnonzero(ids == UNK).tolist()])

    def spelling_log_prob(self, unknown: str) -> float:
        return self._new.log_prob(unknown)

    def describe(self) -> dict[str, Any]:
        return {"tokens": self._tokens}

    def _pieces(self) -> list[bytes]:
        return [token.encode() for token in self._tokens]
