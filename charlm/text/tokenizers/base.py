"""What all tokenizers share: the special ids, the interface, and the way back from ids to text."""

import codecs
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from charlm.errors import OptionError

Tokens: TypeAlias = NDArray[np.int32]

EOS, UNK = 0, 1
SPECIAL_TOKENS = {"<EOS>": EOS, "<UNK>": UNK}
SPECIAL_PIECES = (b"", b"<UNK>")

_Token = TypeVar("_Token", bound=Hashable)
_SHORTEST_CHUNK = 1000
_LONGEST_MESSAGE = 20_000  # characters


class Encoded(NamedTuple):
    """Several texts as one array of ids, each text followed by EOS."""

    ids: Tokens
    unknown: list[str]  # the text of each UNK, in order; empty for one that needs no spelling

    @property
    def ends(self) -> NDArray[np.intp]:
        """The index after each text's EOS."""
        return np.flatnonzero(self.ids == EOS) + 1


class Tokenizer(ABC):
    """Other code asks a tokenizer what it does, never which one it is."""

    kind: str
    by_character = False  # each token is one code point, so no text stops inside a token
    implies_spaces = False  # one space between two words is no token
    has_bytes = False  # new text goes as its bytes, so UNK never comes
    can_grow = True  # `learn` can add tokens to those of a base
    pretokenized = False
    min_sequences = 1  # a token was learnt only if this many distinct sequences had it

    def __init__(self, size: int) -> None:
        self.size = size

    @classmethod
    def check_options(cls, size: int | None, pretokenized: bool) -> None:
        """Refuse what `learn` could not do, before a corpus is read."""
        if pretokenized:
            raise OptionError("--pretokenized needs --tokenizer word.")

    @classmethod
    @abstractmethod
    def learn(
        cls,
        batches: Iterable[Sequence[str]],
        characters: int,
        size: int | None,
        pretokenized: bool,
        parent: Self | None,
    ) -> Self:
        """A tokenizer for a corpus of `characters` in all, which keeps the ids of `parent`."""

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> Encoded: ...

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Everything that rebuilds this tokenizer, as JSON values."""

    @abstractmethod
    def _pieces(self) -> list[bytes]: ...

    def spelling_log_prob(self, unknown: str) -> float:
        """The log probability that an UNK stands for this text."""
        return 0.0

    def is_word(self, token: str) -> bool:
        """Whether one space is implied between this token and another such."""
        return False

    def canonical(self, text: str) -> str:
        """The form in which `text` comes back from a round trip."""
        return text

    @property
    def vocab_size(self) -> int:
        """The size as --vocab-size counts it."""
        return self.size - len(SPECIAL_TOKENS)

    @cached_property
    def alphabet(self) -> frozenset[str]:
        """The characters that known tokens can write, byte pieces aside."""
        return frozenset(b"".join(self.pieces[2:]).decode() + " " * self.implies_spaces)

    @cached_property
    def pieces(self) -> list[bytes]:
        """Each id's text in UTF-8. A byte piece is only part of a character."""
        return [*SPECIAL_PIECES, *self._pieces()]

    @cached_property
    def words(self) -> list[bool]:
        """`is_word` for each id."""
        return [
            False,
            self.is_word("UNK"),
            *(self.is_word(piece.decode(errors="replace")) for piece in self.pieces[2:]),
        ]

    @cached_property
    def newline(self) -> int | None:
        """The id of a line break, if the tokenizer knows it."""
        token = int(self.encode(["\n"]).ids[0])
        return None if token == UNK else token

    def label(self, token: int) -> str:
        """An id as users see it: its text, a special token's name, or a byte like <0xEA>."""
        try:
            return self.pieces[token].decode() or "<EOS>"
        except UnicodeDecodeError:
            return f"<0x{self.pieces[token].hex().upper()}>"

    def surfaces(self, encoded: Encoded) -> list[bytes]:
        """The bytes that each token adds to its text, an implied space and an unknown's spelling included."""
        unknown = iter(encoded.unknown)
        surfaces, after_word = [], False
        for token in encoded.ids.tolist():
            piece, word = self.pieces[token], self.words[token]
            if token == UNK and (spelled := next(unknown)):
                piece, word = spelled.encode(), self.is_word(spelled)
            surfaces.append(b" " + piece if word and after_word else piece)
            after_word = word
        return surfaces

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(map(Decoder(self).push, ids))


class Decoder:
    """Turns ids into text as they come. It holds back an unfinished character, and drops bytes that make none."""

    def __init__(self, tokenizer: Tokenizer, after_word: bool = False) -> None:
        self._pieces, self._words = tokenizer.pieces, tokenizer.words
        self._after_word = after_word
        self._held = b""

    def push(self, token: int) -> str:
        data, word = self._held + self._pieces[token], self._words[token]
        text, used = codecs.utf_8_decode(data, "ignore", False)
        self._held = data[used:]
        spaced, self._after_word = word and self._after_word, word
        return " " + text if spaced else text


def most_frequent(counts: Mapping[str, int], limit: int | None) -> list[str]:
    """Tokens by falling count. Ties go by text, so that the order of the corpus does not matter."""
    return sorted(counts, key=lambda token: (-counts[token], token))[:limit]


class SharedTokens(Generic[_Token]):
    """Finds the tokens that two distinct sequences have. Any other may be a secret, which no vocabulary should list."""

    def __init__(self) -> None:
        self.found: set[_Token] = set()
        self._only_owner: dict[_Token, int] = {}

    def add(self, tokens: Iterable[_Token], owner: int) -> None:
        """`owner` is the hash of the sequence that has `tokens`, so that exact copies count once."""
        for token in set(tokens) - self.found:
            if self._only_owner.setdefault(token, owner) != owner:
                self.found.add(token)
                del self._only_owner[token]

    def keep_only(self, tokens: Mapping[_Token, int]) -> None:
        self.found.intersection_update(tokens)
        self._only_owner = {token: owner for token, owner in self._only_owner.items() if token in tokens}


def privacy_units(batches: Iterable[Sequence[str]], characters: int) -> Iterator[str]:
    """The sequences of a corpus of `characters` in all, as `SharedTokens` counts them.

    A sequence that is a large part of the corpus comes in chunks, or a book on one line would have no shared word.
    """
    chunk = max(_SHORTEST_CHUNK, characters // 50)
    longest = max(chunk, min(characters // 4, _LONGEST_MESSAGE))
    for texts in batches:
        for text in texts:
            if len(text) > longest:
                yield from chunks(text, chunk)
            else:
                yield text


def chunks(text: str, longest: int) -> Iterator[str]:
    """Cut text into parts of at most `longest` characters, before a space where there is one."""
    start = 0
    while start < len(text):
        end = start + longest
        if end < len(text) and (space := text.rfind(" ", start + 1, end)) > 0:
            end = space
        yield text[start:end]
        start = end
