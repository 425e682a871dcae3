"""A Bloom filter of a corpus's sequences: it may mistake a new text for a copy, never a copy for new."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Hashes: TypeAlias = NDArray[np.uint32]

_PROBES = 4
_BYTES_PER_SEQUENCE = 4
_LARGEST_BYTES = 2**23


def hashes_of(texts: Iterable[str]) -> Hashes:
    """Four independent 32-bit hashes for each text."""
    digests = b"".join([hashlib.blake2b(text.encode(), digest_size=4 * _PROBES).digest() for text in texts])
    return np.frombuffer(digests, "<u4").reshape(-1, _PROBES)


@dataclass(frozen=True)
class Fingerprints:
    bits: NDArray[np.uint8]

    @classmethod
    def sized_for(cls, sequences: int) -> Self:
        size = 2 ** max(6, (sequences * _BYTES_PER_SEQUENCE - 1).bit_length())
        return cls(np.zeros(min(size, _LARGEST_BYTES), np.uint8))

    def add(self, hashes: Hashes) -> None:
        np.bitwise_or.at(self.bits, *self._places(hashes))

    def __contains__(self, text: str) -> bool:
        return bool(self.holds([text])[0])

    def holds(self, texts: Iterable[str]) -> NDArray[np.bool_]:
        places, masks = self._places(hashes_of(texts))
        return np.asarray((self.bits[places] & masks).all(axis=1))

    def __or__(self, other: Self) -> Self:
        # Sizes are powers of two, so a filter repeated to a larger size answers as before.
        size = max(len(self.bits), len(other.bits))
        return type(self)(np.resize(self.bits, size) | np.resize(other.bits, size))

    def _places(self, hashes: Hashes) -> tuple[Hashes, NDArray[np.uint8]]:
        return (hashes >> 3) % np.uint32(len(self.bits)), (1 << (hashes & 7)).astype(np.uint8)
