"""What the tagger is given, cut into tokens: a sentence, or a paragraph of wrapped lines and several sentences."""

from bisect import bisect_left
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import regex

from charlm.kinds.tagger.pretokenizer import Pretokenizer
from charlm.text.cleaning import unwrap
from charlm.text.spans import Bounds

_CLOSERS = r"""[\p{Pe}\p{Pf}"']{0,4}+"""
# A doubtful full stop ends no sentence, because a false end could cut a name: J. K. Rowling, St. Ives, 3. Mai, no. 5.
_FULL_STOP = r"(?<!\b(?:\p{Cased}|\p{Lu}\p{Ll}{1,2}|Prof|Capt|Corp|Bros|vs|\d\d?))\.(?!(?<=\b\p{Cased}{2,4}\.)\s\d)"
_SENTENCE_END = regex.compile(
    rf"(?:{_FULL_STOP}|[!?…؟।]){_CLOSERS}“?\s++(?!\p{{Ll}})|[。！？]++{_CLOSERS}\s*+|\n[^\S\n]*+\n\s*+"
)


class Passage(NamedTuple):
    text: str
    tokens: list[str]
    bounds: Bounds
    breaks: tuple[int, ...] = ()  # the first token of each sentence after the first

    @classmethod
    def of_sentence(cls, text: str | list[str], pretokenizer: Pretokenizer) -> Self:
        """From raw text, or from its tokens."""
        if isinstance(text, str):
            return cls(text, *pretokenizer.tokenize(text))
        starts = accumulate((len(token) + 1 for token in text), initial=0)
        bounds = [(start, start + len(token)) for token, start in zip(text, starts, strict=False)]
        return cls(" ".join(text), text, bounds)

    @classmethod
    def of_paragraph(cls, text: str, pretokenizer: Pretokenizer) -> Self:
        """The tokens are those of the text before it was wrapped, and their bounds count in the text as it is."""
        unwrapped = text if pretokenizer.mode == "fields" else unwrap("\n".join(map(str.rstrip, text.split("\n"))))
        tokens, bounds = pretokenizer.tokenize(unwrapped)
        starts = [start for start, _ in bounds]
        # An end inside a token is none, as in an address. Nor is a full stop that the training tokens keep, as in etc.
        breaks = tuple(
            place
            for end in _SENTENCE_END.finditer(unwrapped)
            if 0 < (place := bisect_left(starts, end.end())) < len(tokens) and starts[place] == end.end()
            if end[0].count("\n") > 1 or not _is_abbreviation(tokens[place - 1], pretokenizer)
        )
        return cls(text, tokens, _moved(bounds, unwrapped, text) if "\n" in text else bounds, breaks)

    def sentences(self) -> list[slice]:
        """Each one's part of the tokens."""
        return [slice(*ends) for ends in pairwise((0, *self.breaks, len(self.tokens))) if self.tokens]


def _is_abbreviation(token: str, pretokenizer: Pretokenizer) -> bool:
    return pretokenizer.mode == "words" and token[-1] == "." and token[0].isalpha()


def _moved(bounds: Bounds, old: str, new: str) -> Bounds:
    """The same bounds in a text that differs only in its whitespace."""
    places = [place for place, character in enumerate(new) if not character.isspace()]
    before = list(accumulate((not character.isspace() for character in old), initial=0))
    ranks = ((before[start], before[end]) for start, end in bounds)
    # A token that is only space fills the gap between its neighbours.
    return [
        (places[first], places[after - 1] + 1) if first < after else (places[first - 1] + 1, places[first])
        for first, after in ranks
    ]
