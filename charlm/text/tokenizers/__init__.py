"""The tokenizers, behind one interface. Each is imported only when used, to keep start-up short."""

import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from charlm.text.tokenizers.base import EOS, SPECIAL_TOKENS, UNK, Decoder, Encoded, Tokenizer, Tokens

__all__ = [
    "EOS",
    "KINDS",
    "UNK",
    "Decoder",
    "Encoded",
    "Tokenizer",
    "Tokens",
    "class_of",
    "from_json",
    "learn",
    "to_json",
]

_CLASSES = {
    "char": "char:CharTokenizer",
    "word": "word:WordTokenizer",
    "sentencepiece": "pieces:PieceTokenizer",
}
KINDS = tuple(_CLASSES)


def class_of(kind: str) -> type[Tokenizer]:
    if kind not in KINDS:
        raise ValueError(f"there is no tokenizer {kind!r}")
    found: type[Tokenizer] = pkgutil.resolve_name(f"{__name__}.{_CLASSES[kind]}")
    return found


def learn(
    kind: str,
    batches: Iterable[Sequence[str]],
    characters: int,
    size: int | None = None,
    pretokenized: bool = False,
    parent: Tokenizer | None = None,
) -> Tokenizer:
    """A tokenizer for a corpus of `characters` in all. It keeps the ids of `parent`, a tokenizer of the same kind."""
    return class_of(kind).learn(batches, characters, size, pretokenized, parent)


def to_json(tokenizer: Tokenizer) -> dict[str, Any]:
    return {"kind": tokenizer.kind, "special_tokens": SPECIAL_TOKENS, **tokenizer.describe()}


def from_json(description: Mapping[str, Any]) -> Tokenizer:
    arguments = dict(description)
    if arguments.pop("special_tokens") != SPECIAL_TOKENS:
        raise ValueError("the special tokens are not charlm's")
    return class_of(arguments.pop("kind"))(**arguments)
