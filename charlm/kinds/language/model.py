"""The public language model."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, overload

from charlm.kinds.language.generation import Writer
from charlm.kinds.language.modelfile import ModelParts
from charlm.kinds.language.network import Network
from charlm.kinds.language.options import NextOptions, PerplexityOptions, SampleOptions, ScoreOptions
from charlm.kinds.language.prediction import Prediction, predict
from charlm.kinds.language.results import Perplexity, Sample, Score
from charlm.kinds.language.scoring import score_texts, total_score
from charlm.kinds.model import Model
from charlm.text import files
from charlm.text.cleaning import clean
from charlm.text.files import PathLike, as_path

if TYPE_CHECKING:
    from charlm.kinds.inspection import Inspection
    from charlm.training.task import Examples


class LanguageModel(Model[ModelParts]):
    """A trained model, from `charlm.train` or `charlm.load`. It never changes, so threads can share it.

    Each method takes its command's flags as keywords. The methods in docs/python.md are public.
    """

    parts_class = ModelParts
    command = "sample --temperature 0.8"

    def __init__(self, parts: ModelParts) -> None:
        super().__init__(parts)
        self.network = Network(parts.architecture, parts.tensors)

    def __repr__(self) -> str:
        architecture = self.parts.architecture
        return f"<LanguageModel {architecture.cell}, {self.parts.tokenizer.kind}, {architecture.parameters:,} weights>"

    @overload
    def score(self, text: str, **options: Any) -> Score: ...
    @overload
    def score(self, text: Iterable[str], **options: Any) -> list[Score]: ...
    def score(self, text: str | Iterable[str], **options: Any) -> Score | list[Score]:
        """Score a text, or each of several, from the start state."""
        settings = ScoreOptions.from_keywords(options)
        if isinstance(text, str) or not isinstance(text, Iterable):
            return self.score_clean([clean(text)], settings)[0]
        return self.score_clean([clean(each) for each in text], settings)

    def perplexity(self, file: PathLike, **options: Any) -> Perplexity:
        """Score a whole file or folder, as a stream."""
        return self.score_file(as_path(file), PerplexityOptions.from_keywords(options))

    def sample(self, n: int | None = None, **options: Any) -> list[Sample]:
        """Write `n` new texts. The list is shorter when no more can be found."""
        writer = self.writer(SampleOptions.from_keywords({"n": n, **options}))
        return [item for item in writer.write() if isinstance(item, Sample)]

    def next(self, text: str = "", k: int = NextOptions.k, **options: Any) -> list[Prediction]:
        """The `k` likeliest tokens after `text`, EOS included. With `k=0`, all of them."""
        return self.predict(text, NextOptions.from_keywords({"k": k, **options}))[0]

    def inspect(self, text: str) -> "Inspection":
        """Each token's surprise, and each layer's state and gates after it, as arrays."""
        from charlm.kinds.language.inspection import inspect_text

        return inspect_text(self, clean(text))

    @staticmethod
    def examples_class() -> "type[Examples]":
        from charlm.kinds.language.learning.corpus import Corpus

        return Corpus

    def facts(self) -> dict[str, Any]:
        parts = self.parts
        tokenizer, sizes = parts.tokenizer, asdict(parts.architecture)
        return {
            "parameters": parts.architecture.parameters,
            "architecture": {name: list(size) if isinstance(size, tuple) else size for name, size in sizes.items()},
            "tokenizer": {"kind": tokenizer.kind, "size": tokenizer.size, "pretokenized": tokenizer.pretokenized},
            "corpus": asdict(parts.corpus),
            "labels": dict(parts.labels),
            "fingerprints": parts.fingerprints is not None,
        }

    # The rest, with `parts` and `network`, is the interface for charlm's own commands and jobs,
    # which have checked their options and cleaned their text.

    def score_clean(self, texts: Sequence[str], options: ScoreOptions) -> list[Score]:
        return score_texts(self.network, self.parts.tokenizer, texts, options, self.other_ending(options.unit))

    def other_ending(self, unit: str) -> int | None:
        """A paragraph model can end a line with a line break as well as with EOS."""
        return self.parts.tokenizer.newline if self.parts.corpus.unit == "paragraph" and unit == "line" else None

    def score_file(self, file: PathLike, options: PerplexityOptions) -> Perplexity:
        facts = self.parts.corpus
        unit = options.unit or facts.unit
        batches, ending = files.read_sequences(file, options, unit), self.other_ending(unit)
        carry = facts.carry if options.carry is None else options.carry
        total = total_score(self.network, self.parts.tokenizer, batches, carry, options.thread_count, ending)
        total.file = os.fspath(file)
        return total

    def predict(self, text: str, options: NextOptions) -> tuple[list[Prediction], list[str]]:
        return predict(self.network, self.parts.tokenizer, text, options.k)

    def writer(self, options: SampleOptions) -> Writer:
        return Writer(self.parts, self.network, options)

    _score, _perplexity = score_clean, score_file
    _parts = property(lambda self: self.parts)
    _network = property(lambda self: self.network)
