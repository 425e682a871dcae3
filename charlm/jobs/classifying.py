"""Labelling each text with the model that finds it likeliest."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import reduce
from itertools import compress
from pathlib import Path
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from charlm.errors import OptionError
from charlm.jobs.arguments import ModelLike, as_model, in_batches, is_path
from charlm.jobs.spans import byte_offsets, token_ends
from charlm.kinds.language.options import ScoreOptions
from charlm.kinds.language.results import Score
from charlm.options import Computing
from charlm.text.cleaning import clean
from charlm.text.files import PathLike
from charlm.text.tokenizers import Tokenizer

Models: TypeAlias = Mapping[str, ModelLike] | Sequence[PathLike]


@dataclass(frozen=True, slots=True)
class Classified:
    text: str
    label: str
    probs: dict[str, float]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


@overload
def classify(models: Models, text: str, **options: Any) -> Classified: ...
@overload
def classify(models: Models, text: Iterable[str], **options: Any) -> list[Classified]: ...
def classify(models: Models, text: str | Iterable[str], **options: Any) -> Classified | list[Classified]:
    """Label a text, or each of several. `models` maps labels to models, or lists files whose stems are the labels."""
    classifier = Classifier(models, Computing.from_keywords(options))
    if isinstance(text, str):
        return classifier.classify([clean(text)])[0]
    return [result for batch in in_batches(text) for result in classifier.classify([clean(each) for each in batch])]


class Classifier:
    def __init__(self, models: Models, options: Computing) -> None:
        labelled = _labelled(models)
        self.labels = list(labelled)
        self._models = [as_model(model) for model in labelled.values()]
        self._tokenizers = [model.parts.tokenizer for model in self._models]
        self._threads = options.threads
        alphabets = [_alphabet(tokenizer) for tokenizer in self._tokenizers]
        self._known_to_all, self._known_to_any = set.intersection(*alphabets), set.union(*alphabets)

    def classify(self, texts: Sequence[str]) -> list[Classified]:
        """Label clean texts. All labels are equally likely beforehand."""
        log_probs = np.empty((len(texts), len(self._models)))
        is_plain = np.array([self._known_to_all.issuperset(text) for text in texts], bool)
        for row, scores in self._scores(texts, is_plain, tokens=False):
            log_probs[row] = [score.log_prob for score in scores]
        for row, scores in self._scores(texts, ~is_plain, tokens=True):
            log_probs[row] = self._tempered(texts[row], scores)
        probs = np.exp(log_probs - log_probs.max(axis=1, keepdims=True))
        probs /= probs.sum(axis=1, keepdims=True)
        return [
            Classified(text, self.labels[best], dict(zip(self.labels, row, strict=True)))
            for text, best, row in zip(texts, probs.argmax(axis=1).tolist(), probs.tolist(), strict=True)
        ]

    def _scores(
        self, texts: Sequence[str], wanted: NDArray[np.bool_], tokens: bool
    ) -> Iterable[tuple[int, Sequence[Score]]]:
        rows, options = np.flatnonzero(wanted).tolist(), ScoreOptions(threads=self._threads, tokens=tokens)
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
        # What comes next is predicted from the strange character, so it is set aside too.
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


def _labelled(models: Models) -> dict[str, ModelLike]:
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


def _alphabet(tokenizer: Tokenizer) -> set[str]:
    """The characters of a tokenizer's tokens."""
    counts = Counter("".join(piece.decode(errors="ignore") for piece in tokenizer.pieces[2:]))
    if tokenizer.kind == "sentencepiece":
        counts.subtract(map(chr, range(128)))  # each has a byte piece, seen or not
    return set(+counts) | ({" "} if tokenizer.kind == "word" else set())
