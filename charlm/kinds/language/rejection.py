"""What a sample must not be: --novel, --exclude, --unlike, --no-repeat and --max-copy.

`RejectionRules` judges whole texts. Rejection sampling leaves the other texts at the model's own odds, but it fails on
long or greedy text. There a `TokenMask` refuses, as it is drawn, the one token that would break a rule.
"""

import copy
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from charlm.arrays import Flags
from charlm.errors import CharlmError, OptionError
from charlm.kinds.language.copying import copy_finder
from charlm.kinds.language.options import USUAL_DISTANCE, Lines, SampleOptions
from charlm.kinds.language.repetition import is_list
from charlm.kinds.language.runtime import Runtime
from charlm.kinds.language.token_healing import Healing, Prompt
from charlm.text import files
from charlm.text.cleaning import clean
from charlm.text.tokenizers import EOS, Decoder

_BLOCK_TEXTS, _BLOCK_LINES = 256, 2**14  # distances are measured between this many of each at once


class RejectionRules:
    def __init__(self, runtime: Runtime, options: SampleOptions, prompt: Prompt) -> None:
        if options.novel and runtime.stored.fingerprints is None:
            raise CharlmError("--novel needs fingerprints, and this model was trained with --no-fingerprints.")
        self.runtime, self.options, self.prompt, self.copies = runtime, options, prompt, copy_finder(runtime)
        if options.max_copy and self.copies is None:
            raise CharlmError(
                "--max-copy needs the model's n-gram index, and this model was loaded without one. "
                "Put its .corpus file beside it, or train it with --recall."
            )
        self.excluded = Phrases(_read(options.exclude or Lines(), options))
        for flag, text in (("--prompt", prompt.text), ("--suffix", options.suffix), ("--contains", options.contains)):
            if phrase := self.excluded.find(clean(text).casefold()):
                raise OptionError(f"{flag} holds {phrase!r:.80}, which --exclude forbids. Change one.")
        self._unlike = list(dict.fromkeys(line.lower() for line in _read(options.unlike or Lines(), options)))
        self._given: set[str] = set()
        self.distinct = options.novel or options.unlike is not None
        self.restricts = bool(self.excluded.longest or options.no_repeat or options.max_copy)
        self.is_in_use = self.distinct or self.restricts

    @property
    def needs_mask(self) -> bool:
        """True when rejection sampling cannot work: the text is long, or always the same, or prone to loop."""
        options = self.options
        if options.length:
            return self.restricts or options.novel
        if options.max_copy and not is_list(self.runtime.stored.corpus):
            return True
        return bool(options.no_repeat or (self.restricts and not options.temperature))

    def allows(self, text: str) -> bool:
        """Whether a text passes --exclude, --no-repeat and --max-copy, which do not depend on the other samples."""
        if self.excluded.find(text.casefold()):
            return False
        size, prompted = self.options.no_repeat, len(self.prompt.text)
        if self.copies_too_much(text, prompted):
            return False
        return size is None or _SeenNgrams(size, text[:prompted]).take(text[prompted:])

    def copies_too_much(self, text: str, after: int) -> bool:
        """Whether the corpus has a stretch of --max-copy characters that ends beyond the text's first `after`."""
        if not (size := self.options.max_copy) or not self.copies:
            return False
        return any(self.copies.holds(text[end - size : end]) for end in range(max(after + 1, size), len(text) + 1))

    def novelty(self, texts: Sequence[str]) -> list[bool | None]:
        """Whether the corpus lacks each text's own sequence, or every sequence of a passage."""
        fingerprints, open_at = self.runtime.stored.fingerprints, self.prompt.open_at
        if fingerprints is None or not (fingerprints.exact or self.options.novel):
            return [None] * len(texts)
        if self.options.length:
            return [not any(map(self.is_copy, self.runtime.sequences(text[open_at:]))) for text in texts]
        copies = fingerprints.holds([self._sequence(text[open_at:]) for text in texts])
        novel: list[bool | None] = np.logical_not(copies).tolist()
        return novel

    def is_copy(self, text: str) -> bool:
        fingerprints = self.runtime.stored.fingerprints
        return fingerprints is not None and self._sequence(text) in fingerprints

    def admit(self, texts: Sequence[str], most: int = 1) -> list[int]:
        """The indexes of the first `most` texts to give. Under --novel and --unlike, later ones are judged by them."""
        kept = list(range(len(texts)))
        if self.restricts:
            kept = [index for index in kept if self.allows(texts[index])]
        if self.options.novel:
            novel = self.novelty(texts)
            kept = [index for index in kept if novel[index] and self._is_first(texts[index])]
        if self.options.unlike is None:
            return kept[:most]
        blocks = (kept[first : first + _BLOCK_TEXTS] for first in range(0, len(kept), _BLOCK_TEXTS))
        apart = (block[place] for block in blocks for place in self._apart([texts[index] for index in block]))
        return list(islice(apart, most))

    def _sequence(self, text: str) -> str:
        # A word of ASCII letters is in the standard form already, and most names are that.
        return text if text.isascii() and text.isalpha() else self.runtime.tokenizer.canonical(clean(text))

    def _is_first(self, text: str) -> bool:
        sequence = self._sequence(text[self.prompt.open_at :])
        if not sequence or sequence in self._given:
            return False
        self._given.add(sequence)
        return True

    def _apart(self, texts: Sequence[str]) -> list[int]:
        """The indexes of the texts that are far enough from the file's lines and the samples, and from each other."""
        texts = [clean(text).strip().lower() for text in texts]
        is_ruled_out = np.array([not text for text in texts])
        for first in range(0, len(self._unlike), _BLOCK_LINES):
            is_ruled_out |= self._near(texts, self._unlike[first : first + _BLOCK_LINES]).any(axis=1)
        kept = []
        for index, neighbours in enumerate(self._near(texts, texts)):
            if not is_ruled_out[index]:
                kept.append(index)
                self._unlike.append(texts[index])
                is_ruled_out |= neighbours
        return kept

    def _near(self, texts: Sequence[str], lines: Sequence[str]) -> Flags:
        from rapidfuzz import distance, process

        least = self.options.distance or USUAL_DISTANCE
        edits = process.cdist(texts, lines, scorer=distance.Levenshtein.distance, score_cutoff=least, dtype=np.uint8)
        near: Flags = edits < least
        return near


class TokenMask:
    """Follows one sample from its prompt. Each method takes a step, and says yes, only if the step breaks no rule."""

    def __init__(self, rules: RejectionRules) -> None:
        self._rules, self._options, prompt = rules, rules.options, rules.prompt
        self._seen = _SeenNgrams(self._options.no_repeat, prompt.text) if self._options.no_repeat else None
        self._recent, self._folded = prompt.text, prompt.text.casefold()  # only their last characters are kept
        self._sequence = [prompt.text[prompt.open_at :]]
        self._sequences: set[str] = set()
        self._written = 0

    def opens(self, healing: Healing) -> bool:
        self._decoder = Decoder(self._rules.runtime.tokenizer, healing.after_word)
        return self._adds(healing.text)

    def takes(self, token: int) -> bool:
        decoder = copy.copy(self._decoder)
        added = decoder.push(token)
        if not (self._ends_sequence() if token == EOS else self._adds(added)):
            return False
        self._decoder = decoder
        return True

    def _ends_sequence(self) -> bool:
        if not self._options.length:
            return True
        sequence = "".join(self._sequence)
        if self._options.novel and (sequence in self._sequences or self._rules.is_copy(sequence)):
            return False
        if self._written < self._options.length and not self._adds(self._rules.runtime.separator):
            return False
        self._sequences.add(sequence)
        self._sequence = []
        return True

    def _adds(self, text: str) -> bool:
        excluded = self._rules.excluded
        recent = self._folded[-excluded.longest - 1 :]
        folded = recent + text.casefold()
        before = self._recent[-(self._options.max_copy or 1) :]
        if excluded.find(folded, len(recent)) or self._rules.copies_too_much(before + text, len(before)):
            return False
        if self._seen and not self._seen.take(text):
            return False
        self._recent, self._folded = before + text, folded
        self._sequence.append(text)
        self._written += len(text)
        return True


class Phrases:
    """Many phrases to look for at once, without their letter case. They are indexed by their last characters."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._phrases = {line.casefold() for line in lines}
        self.longest = max(map(len, self._phrases), default=0)
        self._shortest = min(map(len, self._phrases), default=0)
        self._lengths = defaultdict[str, set[int]](set)
        for phrase in self._phrases:
            self._lengths[phrase[-self._shortest :]].add(len(phrase))

    def find(self, folded: str, after: int = 0) -> str | None:
        """A phrase in a casefolded text that ends beyond its first `after` characters."""
        if not self._phrases:
            return None
        for end in range(max(after + 1, self._shortest), len(folded) + 1):
            for length in self._lengths.get(folded[end - self._shortest : end], ()):
                if length <= end and folded[end - length : end] in self._phrases:
                    return folded[end - length : end]
        return None


class _SeenNgrams:
    """The stretches of `size` characters in a growing text. The text that it starts with may repeat itself."""

    def __init__(self, size: int, text: str) -> None:
        self._size = size
        self._seen, self._recent = set(self._hashes(text)), self._overlap(text)

    def take(self, added: str) -> bool:
        """Add to the text, unless that would repeat a stretch."""
        text = self._recent + added
        hashes = self._hashes(text)
        if len(set(hashes)) < len(hashes) or not self._seen.isdisjoint(hashes):
            return False
        self._seen.update(hashes)
        self._recent = self._overlap(text)
        return True

    def _hashes(self, text: str) -> list[int]:
        return [hash(text[end - self._size : end]) for end in range(self._size, len(text) + 1)]

    def _overlap(self, text: str) -> str:
        """The characters that the next stretch will start with."""
        return text[max(0, len(text) - self._size + 1) :]


def _read(listed: Lines, reading: files.Reading) -> list[str]:
    """Clean lines without their outer spaces, and no empty one."""
    lines: list[str] = []
    for item in listed:
        if isinstance(item, Path):
            lines += [line for batch in files.read_sequences(files.as_path(item), reading, "line") for line in batch]
        else:
            lines.append(clean(item))
    return [line.strip() for line in lines if line]
