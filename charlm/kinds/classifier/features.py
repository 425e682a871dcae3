"""What a classifier sees of a text: its tokens, and a bag of features at each. Letter case is ignored.

Model files hold the features' keys, so the keys of a text may never change.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from charlm.arrays import Flags, Floats, Ids
from charlm.kinds.supervised.labelling import in_windows
from charlm.layers import compiled
from charlm.layers.features import FeatureIndex
from charlm.layers.ops import sum_bags
from charlm.storage.stored_model import is_count
from charlm.text.features import Keys, character_keys, code_points, joined, shifted

WINDOW = 2**14  # the characters that are read at once

WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+|[^\s\p{L}\p{M}\p{N}]+")
_LONGEST_NGRAM = 8
_SAMPLED_TEXTS = 2000
_LONGEST_MEAN_WORD = 10  # a script with no spaces has far longer runs of letters
_HANGUL = regex.compile(r"\p{Hangul}")


class Bags(NamedTuple):
    """Bags of a table's rows, end to end."""

    rows: NDArray[np.integer]
    sizes: Ids

    def keeping(self, kept: Flags) -> "Bags":
        before = np.append(0, kept.cumsum())
        return Bags(self.rows[kept], np.diff(before[np.append(0, self.sizes.cumsum())]))

    def sums(self, table: Floats, weights: Floats | None = None, threads: int = 1) -> Floats:
        return sum_bags(table, self.rows.astype(np.int64), self.sizes, weights, threads)

    def owners(self) -> Ids:
        """The bag that each of `rows` is in."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def merged(self, targets: Ids) -> "Bags":
        """Bag n goes into bag `targets[n]`, which holds each row once. The targets rise from 0, and skip none."""
        pairs = np.sort(np.repeat(targets, self.sizes) << 32 | self.rows)
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        return Bags(pairs.astype(np.int32), np.bincount(pairs >> 32, minlength=targets[-1] + 1))

    @classmethod
    def joined(cls, parts: Iterable["Bags"]) -> "Bags":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class TextFeatures(NamedTuple):
    """Texts as a network reads them."""

    lengths: Ids  # each text's tokens
    by_token: Bags  # rows of the recurrent network's vectors
    by_text: Bags  # rows of the linear model, each at most once in a text

    @classmethod
    def joined(cls, parts: Iterable["TextFeatures"]) -> "TextFeatures":
        lengths, by_token, by_text = zip(*parts, strict=True)
        return cls(np.concatenate(lengths), Bags.joined(by_token), Bags.joined(by_text))


class WordFeatures(NamedTuple):
    keys: Keys  # [characters, features]: those that end at each character
    sizes: Ids  # each token's characters
    lengths: Ids  # each text's tokens


@dataclass(frozen=True, kw_only=True)
class FeatureSettings:
    """How texts are cut, and which features they have beside their words and pairs of words."""

    span: int  # a word is cut into tokens of this many characters
    ngrams: int  # character n-grams up to this long
    jamo: bool  # the first two jamo of each Hangul syllable
    one_bag: bool = False  # the linear model reads a long text whole. In release 2's files it averages over windows.

    def __post_init__(self) -> None:
        counts_fit = is_count(self.span) and self.span and is_count(self.ngrams) and self.ngrams <= _LONGEST_NGRAM
        if not (counts_fit and isinstance(self.jamo, bool) and isinstance(self.one_bag, bool)):
            raise ValueError("its features are invalid")

    @classmethod
    def suited_to(cls, texts: Sequence[str]) -> "FeatureSettings":
        sample = " ".join(text[:1000] for text in texts[:: len(texts) // _SAMPLED_TEXTS + 1])
        is_spaced = len(sample) <= _LONGEST_MEAN_WORD * len(sample.split())
        is_korean = len(_HANGUL.findall(sample)) > len(sample) / 20
        return cls(span=12 if is_spaced else 2, ngrams=4, jamo=is_korean, one_bag=True)

    def spell(self, texts: Sequence[str]) -> WordFeatures:
        spaced = [_folded(_spaced(text)) for text in texts]
        if compiled.scan_path() == "numpy":
            return self._spell_on_numpy(spaced)
        codes, characters = code_points(spaced, np.int32)
        keys = np.empty((len(codes), self.ngrams + self.jamo + 2), np.uint64)
        sizes, lengths = np.empty_like(codes), np.empty_like(characters)
        settings = self.span, self.ngrams, self.jamo
        compiled.extension.hash_texts(codes, characters, *settings, keys.view(np.int64), sizes, lengths)
        return WordFeatures(keys, sizes[: lengths.sum()].astype(np.int64), lengths)

    def _spell_on_numpy(self, spaced: Sequence[str]) -> WordFeatures:
        characters = character_keys(spaced, max(self.ngrams, 1))
        text_sizes = np.fromiter(map(len, spaced), np.int64, len(spaced))
        text_starts = text_sizes.cumsum() - text_sizes
        is_space = np.frombuffer("".join(spaced).encode("utf-32-le"), "<u4") == ord(" ")

        # A word takes the space after it, and a text's first word also the space before it.
        starts_word = np.roll(is_space, 1)
        starts_word[text_starts + 1] = False
        word_starts = np.flatnonzero(starts_word)
        word_sizes = np.diff(word_starts, append=len(is_space))
        first_letters = word_starts + is_space[word_starts]
        depths = np.arange(len(is_space)) - np.repeat(first_letters, word_sizes)
        letters = joined((depths + 1).astype(np.uint64), characters[:, 0])
        words = np.add.reduceat(letters, word_starts)

        word_counts = np.add.reduceat(starts_word, text_starts, dtype=np.int64)
        by_word = [words, joined(shifted(words, word_counts, -1), words)]
        by_character = [*range(self.ngrams), *[-1] * self.jamo]
        keys = np.zeros((len(is_space), len(by_character) + len(by_word)), np.uint64)
        keys[:, : len(by_character)] = characters[:, by_character]
        keys[word_starts + word_sizes - 1, len(by_character) :] = np.stack(by_word, axis=1)

        starts_token = starts_word | ((depths % self.span == 0) & (depths > 0) & ~is_space)
        sizes = np.diff(np.flatnonzero(starts_token), append=len(is_space))
        return WordFeatures(keys, sizes, np.add.reduceat(starts_token, text_starts, dtype=np.int64))

    def distinct_keys(self, texts: Sequence[str]) -> Keys:
        """The keys of each text, each once."""
        found = []
        for owners, windows in in_windows(texts, WINDOW):
            keys, sizes, lengths = self.spell(windows)
            by_key = np.repeat(np.repeat(np.array(owners, np.uint64), lengths), sizes * keys.shape[1])
            found.append(_once_for_each_owner(keys.ravel(), by_key))
        keys, by_key = map(np.concatenate, zip(*found, strict=True))
        return keys if max(map(len, texts)) <= WINDOW else _once_for_each_owner(keys, by_key)[0]

    def tokens(self, text: str) -> list[str]:
        """As they are shown to people."""
        spaced = _spaced(text)
        shown = spaced if len(_folded(spaced)) == len(spaced) else _folded(spaced)
        bounds = [1, *self.spell([text]).sizes.cumsum().tolist()]
        return [shown[start:end] for start, end in pairwise(bounds)]


class FeatureVocabulary:
    """The known features. All have weights in the linear model, and the frequent ones have a vector too."""

    def __init__(self, features: FeatureSettings, keys: Keys, has_vector: NDArray[np.integer]) -> None:
        self._features, self._index = features, FeatureIndex(keys)
        self.vector_rows = (has_vector.cumsum() * has_vector - 1).astype(np.int32)  # of each feature, or -1

    def known(self, texts: Sequence[str]) -> tuple[Bags, Ids]:
        """Each token's known features, and each text's number of tokens."""
        keys, sizes, lengths = self._features.spell(texts)
        present = Bags(keys.ravel(), sizes * keys.shape[1]).keeping(keys.ravel() != 0)
        ids = self._index.ids(present.rows.view(np.uint64)) - 1
        return Bags(ids, present.sizes).keeping(ids >= 0), lengths

    def known_characters(self, characters: set[str]) -> set[str]:
        """Those that are a feature, or that start like a known Hangul syllable."""
        listed = list(characters)
        keys = character_keys([_folded(each)[0] for each in listed], 1)
        return set(compress(listed, self._index.ids(keys).max(axis=1).tolist()))

    def read(self, texts: Sequence[str]) -> TextFeatures:
        """Texts of at most `WINDOW` characters, which bounds the memory that their keys take."""
        known, lengths = self.known(texts)
        vectors = self.vector_rows[known.rows]
        by_text = known.merged(np.repeat(np.arange(len(texts)), lengths))
        return TextFeatures(lengths, Bags(vectors, known.sizes).keeping(vectors >= 0), by_text)

    def read_whole(self, texts: Sequence[str]) -> TextFeatures:
        """Texts of any length."""
        if max(map(len, texts)) <= WINDOW:
            return self.read(texts)
        batches = list(in_windows(texts, WINDOW))
        owners = np.concatenate([places for places, _ in batches])
        lengths, by_token, by_text = TextFeatures.joined(self.read(windows) for _, windows in batches)
        return TextFeatures(np.bincount(owners, lengths).astype(np.int64), by_token, by_text.merged(owners))


def unit_weights(bags: Bags, scales: Floats) -> Floats:
    """The scale of each of the bags' rows, with each bag brought to unit length."""
    weights, owners = scales[bags.rows], bags.owners()
    norms = np.sqrt(np.bincount(owners, weights**2, len(bags.sizes)) + 1e-6)
    scaled: Floats = (weights / norms[owners]).astype(np.float32)
    return scaled


def _once_for_each_owner(keys: Keys, owners: Keys) -> tuple[Keys, Keys]:
    pairs = keys + owners  # keys are spread over 64 bits, so no two pairs have the same sum
    order = pairs.argsort()
    kept = order[np.append(True, np.diff(pairs[order]) != 0) & (keys[order] != 0)]
    return keys[kept], owners[kept]


def _spaced(text: str) -> str:
    """With one space on each side of every word, and of every run of punctuation."""
    return f" {' '.join(WORD.findall(text))} "


def _folded(text: str) -> str:
    # Without the first step, a dotless ı would differ from its own capital.
    return text.upper().casefold()
