"""The translator: an encoder, a decoder that attends to it, and a beam search."""

from charlm.kinds.translator.model import Hypothesis, Translation, Translator

__all__ = ["Hypothesis", "Translation", "Translator"]
