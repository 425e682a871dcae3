"""The public language model."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, cast, overload

from charlm.arrays import Doubles
from charlm.errors import CharlmError
from charlm.kinds.language.config import StoredLanguageModel
from charlm.kinds.language.incremental import IncrementalScorer, TextState
from charlm.kinds.language.network import LanguageNetwork
from charlm.kinds.language.options import (
    CompleteOptions,
    Conditions,
    CorrectOptions,
    LabelOptions,
    NextOptions,
    PerplexityOptions,
    SampleOptions,
    ScoreOptions,
)
from charlm.kinds.language.results import Completed, Corrected, Perplexity, Prediction, Sample, Score
from charlm.kinds.language.runtime import Runtime
from charlm.kinds.language.scoring import label_log_probs, predict, score_texts, total_score
from charlm.kinds.model import BaseModel
from charlm.kinds.supervised.labelling import ClassificationMixin
from charlm.options import ThreadOptions, takes
from charlm.text import formats
from charlm.text.cleaning import check_listed, clean, clean_all, clean_prompt, hyphenated_words
from charlm.text.files import PathLike, Reading, as_path

if TYPE_CHECKING:
    from charlm.keywords import (
        CompleteKeywords,
        ConditionsKeywords,
        CorrectKeywords,
        NextKeywords,
        PerplexityKeywords,
        SampleKeywords,
        ScoreKeywords,
    )
    from charlm.kinds.inspection import Inspection
    from charlm.kinds.language.completion import Completer
    from charlm.kinds.language.correction import Corrector
    from charlm.kinds.language.sampling import Sampler

_Reading = TypeVar("_Reading", bound=Reading)


class LanguageModel(ClassificationMixin, BaseModel[StoredLanguageModel]):
    """A trained model, from `charlm.train` or `charlm.load`. It never changes, so threads can share it.

    Each method takes its command's flags as keywords. The methods in docs/python.md are public.
    """

    stored_class = StoredLanguageModel
    command = "sample --temperature 0.8"

    def __init__(self, stored: StoredLanguageModel) -> None:
        super().__init__(stored)
        self.network = LanguageNetwork(stored.architecture, stored.tensors)
        self.runtime = Runtime(stored, self.network)
        self.incremental = IncrementalScorer(self.runtime)
        self.example_unit = stored.corpus.unit

    def __repr__(self) -> str:
        architecture = self.stored.architecture
        return f"<LanguageModel {architecture.cell}, {self.stored.tokenizer.kind}, {architecture.parameters:,} weights>"

    @property
    def labels(self) -> list[str]:
        """Empty for a model that was trained without any."""
        return list(self.stored.labels)

    @overload
    def score(self, text: str, **options: Unpack["ScoreKeywords"]) -> Score: ...  # type: ignore[overload-overlap]
    @overload
    def score(self, text: Iterable[str], **options: Unpack["ScoreKeywords"]) -> list[Score]: ...
    @takes(ScoreOptions)
    def score(self, text: str | Iterable[str], **options: Unpack["ScoreKeywords"]) -> Score | list[Score]:
        """The log probability of a text, in nats. Several texts give a list, and are much quicker in one call.

        Example:
            model.score("emma").log_prob
        """
        settings = ScoreOptions.from_keywords(options)
        is_one = isinstance(text, str | bytes) or not isinstance(text, Iterable)
        scores = self.score_clean([clean(text)] if is_one else clean_all(text), settings)  # type: ignore[arg-type]
        for score in scores if settings.tokens else ():
            score.steps = list(score.steps or ())
        return scores[0] if is_one else scores

    @takes(PerplexityOptions)
    def perplexity(self, file: PathLike, **options: Unpack["PerplexityKeywords"]) -> Perplexity:
        """Measure perplexity and bits per character on a file or folder, which is read as a stream.

        Example:
            model.perplexity("test.txt").bits_per_char
        """
        return self.score_file(as_path(file), PerplexityOptions.from_keywords(options))

    @takes(SampleOptions)
    def sample(self, n: int | None = None, **options: Unpack["SampleKeywords"]) -> list[Sample]:
        """Generate `n` texts. The list is shorter if too few meet the constraints.

        Example:
            [sample.text for sample in model.sample(10, temperature=0.8, seed=1)]
        """
        sampler = self.sampler(SampleOptions.from_keywords({"n": n, **options}))
        return [sample for batch in sampler.samples() if isinstance(batch, list) for sample in batch]

    @takes(NextOptions)
    def next(self, text: str = "", k: int = NextOptions.k, **options: Unpack["NextKeywords"]) -> list[Prediction]:
        """The `k` likeliest tokens after `text`, the end of the sequence (EOS) included.

        Example:
            model.next("emm", k=5)[0].token
        """
        return self.predict(text, NextOptions.from_keywords({"k": k, **options}))[0]

    @overload
    def complete(  # type: ignore[overload-overlap]
        self, text: str = "", k: int = ..., **options: Unpack["CompleteKeywords"]
    ) -> Completed: ...
    @overload
    def complete(self, text: Iterable[str], k: int = ..., **options: Unpack["CompleteKeywords"]) -> list[Completed]: ...
    @takes(CompleteOptions)
    def complete(
        self, text: str | Iterable[str] = "", k: int = CompleteOptions.k, **options: Unpack["CompleteKeywords"]
    ) -> Completed | list[Completed]:
        """The `k` likeliest ways to finish the last word of a `text`, or its line. Several texts give a list.

        Example:
            model.complete("emm").completions[0].text
        """
        settings = CompleteOptions.from_keywords({"k": k, **options})
        if isinstance(text, str):
            return self.completer.complete(clean_prompt(text), settings)
        check_listed(text)
        return [self.completer.complete(clean_prompt(each), settings) for each in text]

    @overload
    def correct(self, text: str, **options: Unpack["CorrectKeywords"]) -> Corrected: ...  # type: ignore[overload-overlap]
    @overload
    def correct(self, text: Iterable[str], **options: Unpack["CorrectKeywords"]) -> list[Corrected]: ...
    @takes(CorrectOptions)
    def correct(self, text: str | Iterable[str], **options: Unpack["CorrectKeywords"]) -> Corrected | list[Corrected]:
        """Correct the spelling of a text, or restore its spaces, letter case or accents. Several texts give a list.

        Example:
            model.correct("emmma").text
        """
        self.corrector.check(settings := CorrectOptions.from_keywords(options))
        results = list(self.corrector.correct([clean(text)] if isinstance(text, str) else clean_all(text), settings))
        return results[0] if isinstance(text, str) else results

    @takes(Conditions)
    def start(
        self,
        context: str = "",
        label: str | int | None = None,
        bos: bool = True,
        **options: Unpack["ConditionsKeywords"],
    ) -> TextState:
        """Begin incremental scoring: the state at the start of a sentence, or after `context`.

        Example:
            state = model.start("em")
        """
        conditions = Conditions.from_keywords({"context": context, "label": label, "bos": bos, **options})
        return self.incremental.start(conditions)

    @overload
    def advance(  # type: ignore[overload-overlap]
        self, state: TextState, text: str, *, threads: int | None = None
    ) -> tuple[float, TextState]: ...
    @overload
    def advance(
        self, state: TextState | Iterable[TextState], text: str | Iterable[str], *, threads: int | None = None
    ) -> tuple[list[float], list[TextState]]: ...
    @takes(ThreadOptions)
    def advance(self, state: Any, text: Any, *, threads: int | None = None) -> tuple[Any, Any]:
        """The log probability of `text` after `state`, and the state after it.

        Lists give a list of each, in one batch. One state or one text goes with every item of the other list.

        Example:
            log_prob, state = model.advance(model.start(), "emma")
        """
        if isinstance(state, TextState) and isinstance(text, str):
            (log_prob,), (after,) = self.incremental.advance([state], [text], 1)
            return log_prob, after
        if isinstance(text, str):
            states = _states(state)
            texts = [text] * len(states)
        else:
            check_listed(text)
            texts = list(text)
            states = [state] * len(texts) if isinstance(state, TextState) else _states(state)
        if len(states) != len(texts):
            raise CharlmError(f"There are {len(states):,} states and {len(texts):,} texts. Give one text for each.")
        return self.incremental.advance(states, texts, ThreadOptions(threads=threads).thread_count)

    @overload
    def finish(self, state: TextState, *, threads: int | None = None) -> float: ...
    @overload
    def finish(self, state: Iterable[TextState], *, threads: int | None = None) -> list[float]: ...
    @takes(ThreadOptions)
    def finish(self, state: Any, *, threads: int | None = None) -> float | list[float]:
        """The log probability that the text ends in this state, or in each of several.

        Example:
            model.finish(model.start("emma"))
        """
        if isinstance(state, TextState):
            return self.incremental.finish([state], 1)[0]
        return self.incremental.finish(_states(state), ThreadOptions(threads=threads).thread_count)

    def inspect(self, text: str, label: str | int | None = None) -> "Inspection":
        """Each token's surprisal in bits, and each layer's state and gates after it, as arrays.

        A model with labels reads the text under `label`, by default the likeliest.

        Example:
            model.inspect("emma").layers[0].state
        """
        from charlm.kinds.language.inspection import inspect_text

        return inspect_text(self.runtime, clean(text), LabelOptions(label=cast(Any, label)).label)

    def facts(self) -> dict[str, Any]:
        stored = self.stored
        tokenizer, sizes = stored.tokenizer, asdict(stored.architecture)
        return {
            "parameters": stored.architecture.parameters,
            "architecture": {name: list(size) if isinstance(size, tuple) else size for name, size in sizes.items()},
            "tokenizer": {"kind": tokenizer.kind, "size": tokenizer.size, "pretokenized": tokenizer.pretokenized},
            "corpus": asdict(stored.corpus),
            "base": stored.training.get("base"),
            "labels": dict(stored.labels),
            "fingerprints": stored.fingerprints is not None,
        }

    # The rest, with `stored`, `network` and `runtime`, is the interface for charlm's own commands and jobs,
    # which have checked their options and cleaned their text.

    def score_clean(self, texts: Sequence[str], options: ScoreOptions) -> list[Score]:
        return score_texts(self.runtime, self.incremental, texts, options)

    def label_scores(self, texts: Sequence[str], threads: int) -> Doubles:
        return label_log_probs(self.runtime, texts, threads)

    def known_characters(self, characters: set[str]) -> set[str]:
        return characters & self.stored.tokenizer.alphabet

    def score_file(self, file: PathLike, options: PerplexityOptions) -> Perplexity:
        runtime, facts = self.runtime, self.stored.corpus
        unit = options.unit or facts.unit
        batches = self._sequences_in(file, self.reading(options), unit)
        carry = facts.carry if options.carry is None else options.carry
        total = total_score(runtime, batches, unit, carry, options.label, options.thread_count)
        total.file = os.fspath(file)
        return total

    def reading(self, given: _Reading) -> _Reading:
        """A model that was trained with --raw reads every file as raw text."""
        return replace(given, raw=True) if self.stored.corpus.layout == "raw" else given

    def _sequences_in(self, file: PathLike, options: PerplexityOptions, unit: str) -> Iterator[list[str]]:
        facts, hyphenated = self.stored.corpus, set()
        for texts in formats.read_sequences(file, options, unit, facts.layout == "records" and not options.unit):
            hyphenated |= hyphenated_words(texts if facts.unwrap else ())
            if kept := [scored for text in texts if (scored := self.runtime.as_scored(text, hyphenated))]:
                yield kept

    def predict(self, text: str, options: NextOptions) -> tuple[list[Prediction], list[str]]:
        return predict(self.runtime, text, options)

    @cached_property
    def completer(self) -> "Completer":
        from charlm.kinds.language.completion import Completer

        return Completer(self.runtime)

    @cached_property
    def corrector(self) -> "Corrector":
        from charlm.kinds.language.correction import Corrector

        return Corrector(self.runtime, self.completer)

    def sampler(self, options: SampleOptions) -> "Sampler":
        from charlm.kinds.language.sampling import Sampler  # imported late, so that scoring starts sooner

        return Sampler(self.runtime, options)


def _states(given: Any) -> list[TextState]:
    """An item that is not a `TextState` is refused later, by the scorer."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
