"""Three tokenizers behind one interface. Each is imported only when used, to keep start-up short."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from charlm.text.tokenizers.base import EOS, SPECIAL_TOKENS, UNK, Decoder, Encoded, Tokenizer, Tokens

__all__ = ["EOS", "UNK", "Decoder", "Encoded", "Tokenizer", "Tokens", "from_json", "learn", "to_json"]


def learn(
    kind: str,
    batches: Iterable[Sequence[str]],
    characters: int,
    size: int | None = None,
    pretokenized: bool = False,
    base: Tokenizer | None = None,
) -> Tokenizer:
    """A tokenizer for a corpus of `characters` in all. It keeps the ids of `base`, a tokenizer of the same kind."""
    tokenizer: Tokenizer
    if kind == "sentencepiece":
        tokenizer = _class_of(kind).learn(batches, size, characters) if base is None else base
    elif kind == "word":
        tokenizer = _class_of(kind).learn(batches, size, pretokenized, base)
    else:
        tokenizer = _class_of(kind).learn(batches, size, base)
    return tokenizer


def to_json(tokenizer: Tokenizer) -> dict[str, Any]:
    return {"kind": tokenizer.kind, "special_tokens": SPECIAL_TOKENS, **tokenizer.describe()}


def from_json(description: Mapping[str, Any]) -> Tokenizer:
    arguments = dict(description)
    if arguments.pop("special_tokens") != SPECIAL_TOKENS:
        raise ValueError("the special tokens are not charlm's")
    tokenizer: Tokenizer = _class_of(arguments.pop("kind"))(**arguments)
    return tokenizer


def _class_of(kind: str) -> Any:
    match kind:
        case "char":
            from charlm.text.tokenizers.char import CharTokenizer

            return CharTokenizer
        case "word":
            from charlm.text.tokenizers.word import WordTokenizer

            return WordTokenizer
        case "sentencepiece":
            from charlm.text.tokenizers.pieces import PieceTokenizer

            return PieceTokenizer
    raise ValueError(f"there is no tokenizer {kind!r}")
