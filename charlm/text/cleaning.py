"""The one form that all text takes on the way in."""

import re
import unicodedata
from collections.abc import Container, Iterable, Mapping

from charlm import limits
from charlm.errors import CharlmError

_WRAP = re.compile(r"(?<=[^\n])\n(?!\n)[^\S\n]*")
_BROKEN_WORD = re.compile(r"[^\s-](-|--|[\u00ad\u2010\u2013\u2014])\Z")  # a hyphen or a dash with no space before it
_SPLIT_WORD = re.compile(r"\b([^\W\d_]+)([-\u00ad\u2010])\n[^\S\n]*(?=([^\W\d_]+))")
_HYPHENATED = re.compile(r"\b([^\W\d_]+)[-\u2010](?=([^\W\d_]+))")
# These two are compiled on first use, for ranges so wide would slow every start.
# Thai, Lao, Tibetan, Burmese, Khmer, then Chinese and Japanese with their punctuation.
_UNSPACED = "[\u0e00-\u109f\u1780-\u17ff\u2e80-\u312f\u3190-\u9fff\uf900-\ufaff\uff00-\uff9f\U00020000-\U0003ffff]"
_HANGUL = "[\u1100-\u11ff\u3130-\u318f\uac00-\ud7af]"  # Korean has spaces, also beside a Chinese character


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


def clean_all(texts: Iterable[str], start: int = 0) -> list[str]:
    """`clean` for each of a caller's texts, of which the first is at position `start`."""
    check_listed(texts)
    cleaned = []
    for position, text in enumerate(texts, start):
        try:
            cleaned.append(clean(text))
        except CharlmError as error:
            is_missing = text is None or str(text) in ("nan", "<NA>", "NaT")
            cause = f'The text is missing ({text}). Drop it, or fill it with "".' if is_missing else error
            raise CharlmError(f"At position {position}, counting from 0: {cause}") from None
    return cleaned


def check_listed(items: object) -> None:
    """Refuse what is not a list of items. A data frame or a dict would give its names, and not what they hold."""
    kind = type(items)
    if hasattr(kind, "columns") or isinstance(items, Mapping):
        raise CharlmError(f'Expected a list, not a whole {kind.__name__}. Pass one column, such as table["text"].')
    if isinstance(items, bytes) or not isinstance(items, Iterable):
        raise CharlmError(f"Expected text or a list, not {kind.__name__}.")


def single_spaced(text: str) -> str:
    """Text as speech tools read it, where whitespace only separates words."""
    return " ".join(text.split())


def strip_matches(text: str, pattern: str) -> str:
    """Clean text without the matches of --strip, in which ^ and $ match at each line."""
    if not pattern or (rest := re.sub(pattern, "", text, flags=re.MULTILINE)) == text:
        return text
    rest = clean(rest).lstrip("\n")
    # An emptied line must not cut a paragraph in two.
    return rest if "\n\n" in text else re.sub("\n\n+", "\n", rest)


def hyphenated_words(texts: Iterable[str]) -> set[str]:
    """The words that are written with a hyphen inside a line, in lower case."""
    return {"-".join(parts).lower() for text in texts if "-" in text for parts in _HYPHENATED.findall(text)}


def dehyphenate(text: str, hyphenated: Container[str]) -> str:
    """Join the words that are split at a line's end, except those in `hyphenated`, and names like Anglo-Saxon."""

    def joined(split: re.Match[str]) -> str:
        head, hyphen, tail = split.groups()
        is_compound = f"{head}-{tail}".lower() in hyphenated or (tail[0].isupper() and not head.isupper())
        return split[0] if is_compound and hyphen != "\u00ad" else head

    return _SPLIT_WORD.sub(joined, text) if "\n" in text else text


def unwrap(text: str) -> str:
    """Join the hard-wrapped lines of each paragraph of a clean text or prompt. Empty lines stay."""
    return _WRAP.sub(_joint, text) if "\n" in text else text


def _joint(wrap: re.Match[str]) -> str:
    """What stood where a line was broken."""
    before = wrap.string[max(0, wrap.start() - 3) : wrap.start()]
    after = wrap.string[wrap.end() : wrap.end() + 1]
    sides = before[-1] + after
    is_unspaced = re.search(_UNSPACED, sides) and not re.search(_HANGUL, sides)
    return "" if is_unspaced or _BROKEN_WORD.search(before) else " "
