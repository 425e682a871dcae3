"""Picking one hypothesis from each n-best list."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar

import numpy as np

from charlm.errors import CharlmError, OptionError
from charlm.jobs.arguments import ModelLike, as_model, is_path
from charlm.jobs.nbest import Lists, NBest, read_lists, word_errors
from charlm.jobs.rerank_tuning import Hypotheses, fit_weights
from charlm.kinds.language.model import LanguageModel
from charlm.kinds.language.options import ScoreOptions
from charlm.kinds.language.results import Totals
from charlm.kinds.language.scoring import first_unknowns
from charlm.options import Computing, option
from charlm.text.files import Reading

_WEIGHT = 0.2
_LARGEST_WEIGHT = 10**12


@dataclass(frozen=True, kw_only=True)
class RerankOptions(Computing, Reading):
    weight: float | None = option(
        None, f"The weight of the model's log probability. Default: {_WEIGHT}.", least=0, most=_LARGEST_WEIGHT
    )
    length_bonus: float | None = option(
        None, "Added for each word. Default: 0.", least=-_LARGEST_WEIGHT, most=_LARGEST_WEIGHT
    )
    column: ClassVar[None] = None  # type: ignore[misc]  # not an option here, for the fields have fixed names


@dataclass(frozen=True, slots=True)
class Choice:
    id: str | int
    text: str

    def as_json(self) -> dict[str, Any]:
        return {"id": self.id, "text": self.text}


@dataclass(frozen=True, slots=True)
class Reranked:
    """The word error rates are percentages over the lists that have references, and None without any."""

    choices: list[Choice]
    weight: float
    length_bonus: float
    wer_before: float | None
    wer_after: float | None


def rerank(model: ModelLike, lists: Lists, *, tune: Lists | None = None, **options: Any) -> Reranked:
    """Pick the best hypothesis of each list. `lists` and `tune` are JSON-lines files, or their objects as dicts."""
    reranker = Reranker(as_model(model), RerankOptions.from_keywords(options))
    batches = reranker.open(lists)
    if tune is not None:
        reranker.tune(tune)
    tally = Tally()
    choices = [choice for batch in batches for choice in reranker.choose(batch, tally)]
    return Reranked(choices, reranker.weight, reranker.length_bonus, *tally.rates())


@dataclass
class Tally:
    """Word errors of the recogniser's own choices, and of the new ones."""

    lists: int = 0
    referenced: int = 0
    words: int = 0
    before: int = 0
    after: int = 0

    def add(self, reference: str | None, before: str, after: str) -> None:
        self.lists += 1
        if reference is not None:
            self.referenced += 1
            self.words += len(reference.split())
            self.before += word_errors(reference, before)
            self.after += word_errors(reference, after)

    def rates(self) -> tuple[float, float] | tuple[None, None]:
        return (100 * self.before / self.words, 100 * self.after / self.words) if self.words else (None, None)


class Reranker:
    def __init__(self, model: LanguageModel, options: RerankOptions) -> None:
        self._model, self._options = model, options
        self.weight = _WEIGHT if options.weight is None else options.weight
        self.length_bonus = options.length_bonus or 0.0
        self.scored = Totals()  # only the counts of tokens, and what was unknown

    def open(self, source: Lists) -> Iterator[list[NBest]]:
        """Batches of lists. The first is read now, so that a wrong file is refused before the wait for tuning."""
        batches = filter(None, read_lists(source, self._options))
        first = next(batches, None)
        return chain([first] if first else [], batches)

    def tune(self, source: Lists) -> Tally:
        """Fit both weights. Gives the errors on these lists."""
        if self._options.weight is not None or self._options.length_bonus is not None:
            raise OptionError("--tune fits --weight and --length-bonus itself. Give either it or them.")
        lists = [each for batch in read_lists(source, self._options) for each in batch]
        if not lists:
            raise CharlmError(f'{source if is_path(source) else "tune"} is empty. --tune needs lists with a "ref".')
        if bare := next((each for each in lists if each.reference is None), None):
            raise CharlmError(f'{bare.where}: no "ref". --tune needs the true text of every list.')
        hypotheses = self._scored(lists)
        errors = np.array([word_errors(each.reference or "", text) for each in lists for text in each.texts])
        self.weight, self.length_bonus = fit_weights(hypotheses, errors)
        tally = Tally()
        self._chosen(lists, hypotheses, tally)
        return tally

    def choose(self, lists: Sequence[NBest], tally: Tally) -> list[Choice]:
        return self._chosen(lists, self._scored(lists), tally)

    def _chosen(self, lists: Sequence[NBest], hypotheses: Hypotheses, tally: Tally) -> list[Choice]:
        before = (hypotheses.choose(0, 0) - hypotheses.starts).tolist()
        after = (hypotheses.choose(self.weight, self.length_bonus) - hypotheses.starts).tolist()
        for each, old, new in zip(lists, before, after, strict=True):
            tally.add(each.reference, each.texts[old], each.texts[new])
        return [Choice(each.id, each.originals[new]) for each, new in zip(lists, after, strict=True)]

    def _scored(self, lists: Sequence[NBest]) -> Hypotheses:
        texts = [text for each in lists for text in each.texts]
        scores = self._model.score_clean(texts, ScoreOptions(threads=self._options.threads))
        self.scored.tokens += sum(score.tokens for score in scores)
        self.scored.unknown += sum(score.unknown for score in scores)
        unknown = (text for score in scores for text in score.unknown_texts)
        self.scored.unknown_texts = self.scored.unknown_texts or first_unknowns(unknown)
        return Hypotheses(
            scores=np.array([score for each in lists for score in each.scores]),
            log_probs=np.array([score.log_prob for score in scores]),
            words=np.array([len(text.split()) for text in texts]),
            sizes=np.array([len(each.texts) for each in lists]),
        )
