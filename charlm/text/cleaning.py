"""The one form that all text takes on the way in."""

import unicodedata

from charlm import limits
from charlm.errors import CharlmError


def normalize(text: str) -> str:
    """Line ends become \\n, byte order marks go, and the rest is brought to NFC."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))


def clean_prompt(text: str) -> str:
    """A caller's text in the standard form. Its last line keeps trailing whitespace."""
    if not isinstance(text, str):
        raise CharlmError(f"Expected text, not {type(text).__name__}.")
    if len(text) > limits.SEQUENCE_CHARACTERS:
        raise CharlmError(f"The text is over the limit of {limits.SEQUENCE_CHARACTERS:,} characters. Split it.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise CharlmError(f"The text is not valid Unicode at character {error.start + 1}. Decode it first.") from None
    *lines, last = normalize(text).split("\n")
    return "\n".join([*(line.rstrip() for line in lines), last])


def clean(text: str) -> str:
    """A caller's text as one sequence in the standard form."""
    return clean_prompt(text).rstrip()
