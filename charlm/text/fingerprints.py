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
_ROOMY_BYTES, _LARGEST_BYTES = 2**23, 2**29  # past the first, a sequence gets half the room; a hash reaches the second
_COARSE_FILL = (1 / 3) ** (1 / _PROBES)  # the share of set bits at which a third of all texts match
_SMALLEST_BYTES = 64


def hashes_of(texts: Iterable[str]) -> Hashes:
    """Four independent 32-bit hashes for each text."""
    digests = b"".join([hashlib.blake2b(text.encode(), digest_size=4 * _PROBES).digest() for text in texts])
    return np.frombuffer(digests, "<u4").reshape(-1, _PROBES)


@dataclass(frozen=True)
class Fingerprints:
    bits: NDArray[np.uint8]
    exact: bool = True  # else it is `coarse`

    @classmethod
    def sized_for(cls, sequences: int) -> Self:
        size = max(_SMALLEST_BYTES, 2 ** (sequences * _BYTES_PER_SEQUENCE - 1).bit_length())
        return cls(np.zeros(min(size, max(_ROOMY_BYTES, size // 2), _LARGEST_BYTES), np.uint8))

    def coarse(self) -> Self:
        """A filter that every sequence still matches, but so does a third of all other texts. It confirms no guess."""
        bits = self.bits
        while len(bits) > _SMALLEST_BYTES and _fill(folded := np.bitwise_or(*np.split(bits, 2))) <= _COARSE_FILL:
            bits = folded
        # The noise follows from the exact filter, so that two exports of one model reveal no more than one.
        random = np.random.default_rng(list(hashlib.blake2b(self.bits.data, digest_size=16).digest()))
        parts = []
        for part in np.split(bits, max(1, len(bits) // 2**18)):
            flags = np.unpackbits(part)
            clear, missing = np.flatnonzero(flags == 0), round(_COARSE_FILL * len(flags)) - int(flags.sum())
            flags[random.choice(clear, max(missing, 0), replace=False)] = 1
            parts.append(np.packbits(flags))
        return type(self)(np.concatenate(parts), exact=False)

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


def _fill(bits: NDArray[np.uint8]) -> float:
    return float(np.bitwise_count(bits).mean()) / 8
