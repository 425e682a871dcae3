"""`charlm.classify`, and labelling each text with the language model that finds it likeliest."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from charlm.errors import OptionError
from charlm.jobs import ModelLike, Opener, as_model, is_path
from charlm.jobs.formats import byte_offsets, token_ends
from charlm.kinds import find_kind, load, of_kind
from charlm.kinds.language.model import LanguageModel
from charlm.kinds.language.options import ScoreOptions
from charlm.kinds.language.results import Score
from charlm.kinds.model import BaseModel
from charlm.kinds.supervised.labelling import ClassificationMixin, Classified, ClassifyOptions, in_windows
from charlm.options import takes
from charlm.text.files import PathLike

if TYPE_CHECKING:
    from charlm.keywords import ClassifyKeywords

Models: TypeAlias = ClassificationMixin | ModelLike | Mapping[Any, ModelLike] | Sequence[PathLike]

_WINDOW = 2**15  # characters; each token's score is kept for one window at a time


@overload
def classify(models: Models, text: str, **options: Unpack["ClassifyKeywords"]) -> Classified: ...  # type: ignore[overload-overlap]
@overload
def classify(models: Models, text: Iterable[str], **options: Unpack["ClassifyKeywords"]) -> list[Classified]: ...
@takes(ClassifyOptions)
def classify(
    models: Models, text: str | Iterable[str], **options: Unpack["ClassifyKeywords"]
) -> Classified | list[Classified]:
    """The likeliest label of a text, and every label's probability. Several texts give a list.

    `models` is one model that has labels, a dict from each label to a language model, or a list of language models'
    files, whose stems are the labels.

    Example:
        charlm.classify(classifier, "I loved it").label
    """
    return as_labelling(models).classify(text, **options)


def as_labelling(models: Models, opener: Opener = load) -> ClassificationMixin:
    given: Any = models[0] if isinstance(models, list | tuple) and len(models) == 1 else models
    if not (is_path(given) or isinstance(given, BaseModel)):
        return _ModelForEachLabel({label: as_model(each, opener) for label, each in _labelled(given).items()})
    model: Any = opener(given) if is_path(given) else given
    if not isinstance(model, ClassificationMixin):
        model = of_kind(model, find_kind("classifier").model_class, given if is_path(given) else "This model")
    labelling: ClassificationMixin = model
    labelling.needed_labels()
    return labelling


class _ModelForEachLabel(ClassificationMixin):
    """A generative classifier: one language model for each label, with a uniform prior."""

    def __init__(self, models: Mapping[str, LanguageModel]) -> None:
        self._labels = list(models)
        self._models = list(models.values())
        self._tokenizers = [model.stored.tokenizer for model in self._models]
        alphabets = [tokenizer.alphabet for tokenizer in self._tokenizers]
        self._known_to_all, self._known_to_any = frozenset.intersection(*alphabets), frozenset.union(*alphabets)

    @property
    def labels(self) -> list[str]:
        return self._labels

    def known_characters(self, characters: set[str]) -> set[str]:
        return characters & self._known_to_any

    def label_scores(self, texts: Sequence[str], threads: int) -> NDArray[np.float64]:
        log_probs = np.zeros((len(texts), len(self._models)))
        for owners, windows in in_windows(texts, _WINDOW):
            windows = [window.rstrip() for window in windows]
            is_plain = np.array([self._known_to_all.issuperset(window) for window in windows], bool)
            for row, scores in self._scores(windows, is_plain, ScoreOptions(threads=threads)):
                log_probs[owners[row]] += [score.log_prob for score in scores]
            for row, scores in self._scores(windows, ~is_plain, ScoreOptions(threads=threads, tokens=True)):
                log_probs[owners[row]] += self._tempered(windows[row], scores)
        return log_probs

    def _scores(
        self, texts: Sequence[str], wanted: NDArray[np.bool_], options: ScoreOptions
    ) -> Iterable[tuple[int, Sequence[Score]]]:
        rows = np.flatnonzero(wanted).tolist()
        by_model = [model.score_clean([texts[row] for row in rows], options) for model in self._models]
        return zip(rows, zip(*by_model, strict=True), strict=True)

    def _tempered(self, text: str, scores: Sequence[Score]) -> NDArray[np.float64]:
        """Each model's log probability, with a bound on what characters that some model lacks can add.

        Such a character costs that model many nats, though it is mostly chance which corpus held it. Together they
        count for at most a nat each, times their share of the text: a stray emoji is nothing, another script is much.
        """
        ends = [token_ends(tokenizer, text) for tokenizer in self._tokenizers]
        cuts = reduce(np.intersect1d, ends)
        totals = [np.cumsum([step.log_prob for step in score.steps or []]) for score in scores]
        parts = np.diff([total[end.searchsorted(cuts)] for total, end in zip(totals, ends, strict=True)], prepend=0)

        strange = np.array([character not in self._known_to_all for character in text])
        # The character after an unknown one is predicted from it, so its score is bounded too.
        touched = np.append(strange, False) | np.append(False, strange)
        touched_bytes = touched.repeat(np.append(np.diff(byte_offsets(text)), 1))
        aside = np.logical_or.reduceat(touched_bytes, np.append(0, cuts[:-1]))

        telling = [character for character in compress(text, strange) if character in self._known_to_any]
        bound = len(set(telling)) * len(telling) / len(text)
        evidence = parts[:, aside].sum(axis=1)
        evidence -= evidence.max()
        # Scaling, unlike clipping, keeps the order among three or more models.
        scale = bound / max(-evidence.min(), bound) if bound else 0.0
        tempered: NDArray[np.float64] = parts[:, ~aside].sum(axis=1) + scale * evidence
        return tempered


def _labelled(models: object) -> dict[str, ModelLike]:
    if isinstance(models, Mapping):
        labelled = dict(models)
    elif isinstance(models, list | tuple) and all(map(is_path, models)):
        stems = [Path(path).stem for path in models]
        if repeated := [stem for stem, count in Counter(stems).items() if count > 1]:
            raise OptionError(f"Two models would have the label {repeated[0]!r}, their file's stem. Rename one.")
        labelled = dict(zip(stems, models, strict=True))
    else:
        raise OptionError("Give the models as a list of paths, or as a dict from each label to its model.")
    if len(labelled) < 2:
        raise OptionError("classify needs a model for each label, and at least two: -m A -m B.")
    return labelled
