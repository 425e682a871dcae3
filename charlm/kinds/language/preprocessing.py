"""Bringing a caller's text into the form of the model's corpus: stripped, unwrapped and cut into sequences."""

import re
from collections.abc import Container

from charlm import limits
from charlm.errors import CharlmError
from charlm.kinds.language.config import StoredLanguageModel
from charlm.text.cleaning import clean_prompt, dehyphenate, hyphenated_words, strip_matches, unwrap
from charlm.text.tokenizers import EOS, UNK, Encoded, Tokenizer


class Preprocessor:
    def __init__(self, stored: StoredLanguageModel) -> None:
        self.stored, self.tokenizer = stored, stored.tokenizer
        self.separator = "\n\n" if stored.corpus.unit == "paragraph" else "\n"

    def other_ending(self, unit: str) -> int | None:
        """A paragraph model can end a line with a line break as well as with EOS."""
        return self.tokenizer.newline if self.stored.corpus.unit == "paragraph" and unit == "line" else None

    def as_read(self, text: str) -> str:
        """Clean text in the form of the model's corpus."""
        return unwrap(text) if self.stored.corpus.unwrap else text

    def as_scored(self, text: str, hyphenated: Container[str] | None = None) -> str:
        """As `as_read`, for a whole sequence. `hyphenated` are the words that its file spells with a hyphen."""
        corpus = self.stored.corpus
        text = strip_matches(text, corpus.strip)
        if corpus.unwrap and corpus.layout:
            text = dehyphenate(text, hyphenated_words([text]) if hyphenated is None else hyphenated)
        return self.as_read(text)

    def prompt(self, text: str, name: str = "prompt") -> str:
        """A caller's text that something will follow, checked and in the form of the model's corpus."""
        if len(text := clean_prompt(text)) > limits.PROMPT_CHARACTERS:
            raise CharlmError(f"The {name} is over the limit of {limits.PROMPT_CHARACTERS:,} characters. Shorten it.")
        return self.as_read(text)

    def sequences(self, text: str) -> list[str]:
        """Text cut where a corpus would be. The last part is still open, and only it can be empty."""
        return re.split(f"{self.separator}+", text.lstrip("\n"))

    def encode_open(self, text: str) -> tuple[Encoded, str]:
        """The tokens of text that may go on, and any last space that is left to be the start of the next token."""
        tokenizer = self.tokenizer
        whole = tokenizer.encode([text])
        if tokenizer.pretokenized:
            return whole, " " if text[-1:].isspace() and text[-1] != "\n" else ""
        if not tokenizer.by_character and text.endswith(" "):
            shorter = tokenizer.encode([text[:-1]])
            if len(shorter.ids) < len(whole.ids):
                return shorter, " "
        return whole, ""


def ends_in_word(tokenizer: Tokenizer, context: Encoded) -> bool:
    last = int(context.ids[-2]) if len(context.ids) > 1 else EOS
    if last == UNK and context.unknown[-1]:
        return tokenizer.is_word(context.unknown[-1])
    return tokenizer.words[last]
