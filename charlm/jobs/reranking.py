"""Picking one hypothesis from each n-best list, and fitting the weights of that choice."""

import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias, Unpack

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from charlm.arrays import Ids
from charlm.errors import CharlmError, OptionError
from charlm.jobs import ModelLike, as_model, in_batches, is_path
from charlm.kinds.language.model import LanguageModel
from charlm.kinds.language.options import ScoreOptions
from charlm.kinds.language.results import Totals
from charlm.kinds.language.scoring import first_unknowns
from charlm.options import ThreadOptions, option, takes
from charlm.text import files
from charlm.text.cleaning import clean, single_spaced
from charlm.text.files import PathLike, Reading, as_path
from charlm.text.json_fields import json_line

if TYPE_CHECKING:
    from charlm.keywords import RerankKeywords

Lists: TypeAlias = PathLike | Iterable[Mapping[str, Any]]
_FORM = 'A list looks like {"id": "a", "hyps": [{"text": "some words", "score": -1.5}], "ref": "some words"}.'
_LARGEST_SCORE = 1e100  # its square must still be a number
_WEIGHT = 0.2
_LARGEST_WEIGHT = 10**12
_RECASING_COST = 3.0  # nats that another letter case must gain, so that chance does not pick it
_WEIGHTS = np.append(0, np.geomspace(1 / 64, 64, 49))
_BONUSES = np.arange(-24, 25) / 12
_BLUR_STEPS = 3


class NBest(NamedTuple):
    id: str | int
    originals: list[str]
    texts: list[str]  # in the standard form, with one space between words
    scores: list[float]
    reference: str | None
    where: str


def read_lists(source: Lists, reading: Reading) -> Iterator[list[NBest]]:
    """Batches of lists, from JSON lines or from dicts of the same form."""
    if not isinstance(source, str | os.PathLike):
        number = 0
        for records in in_batches(source):
            yield [_from_caller(record, f"List {number + place}") for place, record in enumerate(records, 1)]
            number += len(records)
        return
    for file in files.files_in(as_path(source)):
        for batch in files.parse_lines(file, reading, partial(_parsed, file)):
            yield [each for each in batch if each]


def word_errors(reference: str, hypothesis: str) -> int:
    """Substitutions, deletions and insertions, of words between whitespace."""
    return Levenshtein.distance(reference.split(), hypothesis.split())


def _parsed(file: PathLike, line: str, number: int) -> NBest | None:
    line = line.strip().removeprefix("\ufeff")
    return _checked(json_line(line), f"{files.name_of(file)}, line {number}") if line else None


def _from_caller(record: Any, where: str) -> NBest:
    try:
        return _checked(record, where)
    except CharlmError as error:
        raise CharlmError(f"{where}: {error}") from None


def _checked(record: Any, where: str) -> NBest:
    def require(condition: Any, fault: str) -> None:
        if not condition:
            raise CharlmError(f"{fault}. {_FORM}")

    require(isinstance(record, Mapping), "not an object")
    name, hypotheses, reference = record.get("id"), record.get("hyps"), record.get("ref")
    require(isinstance(name, str | int), '"id" must be text or a whole number')
    require(isinstance(hypotheses, list | tuple) and hypotheses, '"hyps" must list at least one hypothesis')
    require(
        all(isinstance(each, Mapping) and isinstance(each.get("text"), str) for each in hypotheses),
        'each hypothesis needs a "text"',
    )
    require(reference is None or isinstance(reference, str), '"ref" must be text')
    scores = [each.get("score") for each in hypotheses]
    if all(score is None for score in scores):
        scores = [0.0] * len(scores)
    require(all(map(_is_score, scores)), '"score" must be a finite number, in every hypothesis of a list or in none')
    originals = [each["text"] for each in hypotheses]
    clean(str(name))
    texts = [single_spaced(clean(text)) for text in originals]
    reference = None if reference is None else clean(reference)
    return NBest(name, originals, texts, [float(score) for score in scores], reference, where)


def _is_score(value: Any) -> bool:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_number and bool(abs(value) < _LARGEST_SCORE)


@dataclass(frozen=True, kw_only=True)
class RerankOptions(ThreadOptions, Reading):
    weight: float | None = option(
        None, f"The weight of the model's log probability. Default: {_WEIGHT}.", least=0, most=_LARGEST_WEIGHT
    )
    length_bonus: float | None = option(
        None,
        "The word insertion bonus: added to a score for each word. Default: 0.",
        least=-_LARGEST_WEIGHT,
        most=_LARGEST_WEIGHT,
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


@takes(RerankOptions)
def rerank(
    model: ModelLike, lists: Lists, *, tune: Lists | None = None, **options: Unpack["RerankKeywords"]
) -> Reranked:
    """Rescore n-best lists with a language model, and pick the best hypothesis of each.

    `lists` is a JSON-lines file, or its objects as dicts. `tune` gives more lists, with references, on which to fit
    `weight` and `length_bonus`. `model` may be a path.

    Example:
        charlm.rerank(model, [{"id": 1, "hyps": [{"text": "emma"}, {"text": "emmq"}]}]).choices
    """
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


class Hypotheses(NamedTuple):
    """Several lists, end to end."""

    scores: NDArray[np.float64]
    log_probs: NDArray[np.float64]
    words: Ids
    sizes: Ids  # of each list

    @property
    def starts(self) -> Ids:
        return np.append(0, self.sizes[:-1].cumsum())

    def choose(self, weight: float, length_bonus: float) -> Ids:
        """The index of each list's best hypothesis, the first among equals."""
        totals, starts = self.scores + weight * self.log_probs + length_bonus * self.words, self.starts
        best = np.flatnonzero(totals == np.maximum.reduceat(totals, starts).repeat(self.sizes))
        return best[best.searchsorted(starts)]

    def spread(self, values: NDArray[np.float64]) -> float:
        """The mean gap between a list's highest and lowest value."""
        return float(np.mean(np.maximum.reduceat(values, self.starts) - np.minimum.reduceat(values, self.starts)))


class Reranker:
    def __init__(self, model: LanguageModel, options: RerankOptions) -> None:
        self._model, self._options = model, options
        self.weight = _WEIGHT if options.weight is None else options.weight
        self.length_bonus = options.length_bonus or 0.0
        self._scoring = ScoreOptions(threads=options.threads)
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
        texts = [recase(text) for each, recase in zip(lists, self._casings(lists), strict=True) for text in each.texts]
        scores = self._model.score_clean(texts, self._scoring)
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

    def _casings(self, lists: Sequence[NBest]) -> list[Callable[[str], str]]:
        """For each list, what brings it to the letter case in which the model finds its longest hypothesis likeliest.

        A recogniser's case is a convention, and a model of another case would see only unknown text.
        """
        casings: list[Callable[[str], str]] = [str, str.lower, str.upper, self._truecased]
        trials = []
        for each in lists:
            longest = max(each.texts, key=len)
            # Where hypotheses differ only in case, the best of them stands for the case as given.
            given = [text for text in each.texts if text.lower() == longest.lower()]
            trials.append([given, *([recase(longest)] for recase in casings[1:])])
        texts = list(dict.fromkeys(text for trial in trials for forms in trial for text in forms))
        scores = dict(zip(texts, self._model.score_clean(texts, self._scoring), strict=True))
        merits = np.array([[max(scores[text].log_prob for text in forms) for forms in trial] for trial in trials])
        merits[:, 1:] -= _RECASING_COST
        return [casings[best] for best in merits.argmax(axis=1)]

    def _truecased(self, text: str) -> str:
        """A text of one case as a sentence, with each word in the form that the vocabulary has most often."""
        if not (text.islower() or text.isupper()):
            return text
        text = re.sub(r"\w+(?:['’]\w+)*", lambda word: self._usual_forms.get(word[0], word[0]), text.lower())
        return text[:1].upper() + text[1:]

    @cached_property
    def _usual_forms(self) -> dict[str, str]:
        """By each token in lower case. The likeliest tokens have the lowest ids."""
        tokenizer = self._model.stored.tokenizer
        labels = [tokenizer.label(token) for token in reversed(range(tokenizer.size))]
        # Only a piece that starts with a space is sure to be the start of a word.
        words = labels if tokenizer.implies_spaces else [label[1:] for label in labels if label[:1] == " "]
        return {word.lower(): word for word in words}


def fit_weights(hypotheses: Hypotheses, errors: Ids) -> tuple[float, float]:
    """The weight and the length bonus in the broadest valley of errors. The very lowest point owes much to chance."""
    grid = _grid(hypotheses)
    counts = np.array([[errors[hypotheses.choose(*point)].sum() for point in row] for row in grid])
    blurred = _blur(len(_WEIGHTS)) @ counts @ _blur(len(_BONUSES)).T
    # Give up no more errors than chance explains, and never do worse than the recogniser alone.
    alone = errors[hypotheses.choose(0, 0)].sum()
    allowed = counts <= min(alone, counts.min() + math.sqrt(counts.min()) / 2)
    # Where the lists cannot tell weights apart, the moderate ones win.
    rows, columns = np.indices(counts.shape)
    blurred += 1e-6 * np.hypot(rows - len(_WEIGHTS) // 2, columns - len(_BONUSES) // 2)
    row, column = divmod(int(np.where(allowed, blurred, np.inf).argmin()), len(_BONUSES))
    return grid[row][column]


def _grid(hypotheses: Hypotheses) -> list[list[tuple[float, float]]]:
    """Points in the units of these scores, for recognisers differ. They are rounded as they will be printed."""
    log_prob_spread = hypotheses.spread(hypotheses.log_probs) or 1.0
    score_spread = hypotheses.spread(hypotheses.scores) or log_prob_spread
    word_cost = -hypotheses.log_probs.sum() / max(hypotheses.words.sum(), 1)
    return [
        [(_rounded(weight), _rounded(bonus)) for bonus in _BONUSES * (score_spread + weight * word_cost)]
        for weight in _WEIGHTS * score_spread / log_prob_spread
    ]


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _blur(size: int) -> NDArray[np.float64]:
    """A matrix that averages each point with its neighbours."""
    steps = np.arange(size)
    kernel: NDArray[np.float64] = np.exp(-0.5 * ((steps[:, None] - steps) / _BLUR_STEPS) ** 2)
    kernel /= kernel.sum(axis=1, keepdims=True)
    return kernel
