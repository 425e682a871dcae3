"""The tagger: a tag for each token of a sentence, and the spans that the tags mark."""

from charlm.kinds.tagger.model import Span, Tagged, Tagger

__all__ = ["Span", "Tagged", "Tagger"]
