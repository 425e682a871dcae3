"""charlm's classifier as a scikit-learn estimator. It needs scikit-learn, which nothing else in charlm does."""

from collections.abc import Iterable
from dataclasses import fields
from itertools import compress
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from charlm.errors import CharlmError, require
from charlm.kinds.classifier.model import Classifier
from charlm.kinds.supervised.label_figures import MULTI_LABEL_THRESHOLD
from charlm.kinds.train import train_model
from charlm.options import takes
from charlm.text.labels import JOINT, LabelSpellings, as_label
from charlm.training.options import TrainOptions
from charlm.training.task import Sources

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.multiclass import check_classification_targets, type_of_target
    from sklearn.utils.validation import check_is_fitted, column_or_1d
except ImportError:
    require("sklearn", "charlm.sklearn", "scikit-learn")
    raise

if TYPE_CHECKING:
    from charlm.keywords import TrainKeywords

__all__ = ["TextClassifier"]


class TextClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Classifies strings. Its parameters are the keywords of `charlm.train`.

    After `fit`, `classes_` holds the labels in the order of `predict_proba`, and `model_` is the `charlm.Classifier`.
    """

    @takes(TrainOptions)
    def __init__(self, **flags: Unpack["TrainKeywords"]) -> None:
        """As scikit-learn asks, the values are kept as they are, and checked only by `fit`.

        Example:
            cross_val_score(TextClassifier(epochs=5), texts, labels)
        """
        for declared in fields(TrainOptions):
            setattr(self, declared.name, declared.default)
        self.set_params(**flags)

    def fit(self, X: Iterable[str], y: ArrayLike) -> Self:
        """`y` has a label for each text or, for multi-label classification, is a matrix of zeros and ones."""
        flags = self.get_params() | {"task": "classifier"}
        if flags["label_separator"] is not None:
            raise CharlmError("For several labels, make y a matrix with MultiLabelBinarizer. Drop label_separator.")
        check_classification_targets(y)
        labels: list[Any]
        self._gives_matrix = type_of_target(y) == "multilabel-indicator"
        if self._gives_matrix:
            marks = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
            classes, flags["label_separator"] = np.arange(marks.shape[1]), JOINT
            labels = [list(compress(classes.tolist(), row)) for row in marks]
        else:
            column = column_or_1d(y, warn=True)
            classes, labels = np.unique(column), column.tolist()
        model, _ = train_model(Sources.of((), _texts_of(X), labels=labels), TrainOptions(**flags))
        self.model_ = cast(Classifier, model)
        self._labels = LabelSpellings(self.model_.labels).of([as_label(each, "A class") for each in classes.tolist()])
        if len(set(self._labels)) < len(classes):
            raise CharlmError("Two classes are equal as numbers, or but for their spaces. Write them alike, or apart.")
        self.classes_ = classes
        return self

    def predict_proba(self, X: Iterable[str]) -> NDArray[np.float64]:
        """[texts, classes]. A row sums to 1, unless the model is multi-label."""
        check_is_fitted(self)
        results = self.model_.classify(_texts_of(X), threads=self.threads)
        probs = [[result.probs.get(label, 0.0) for label in self._labels] for result in results]
        return np.array(probs).reshape(-1, len(self.classes_))

    def predict(self, X: Iterable[str]) -> NDArray[Any]:
        """In the form of `y`. Unlike `classify`, it gives even an empty text a class."""
        probs = self.predict_proba(X)
        if self._gives_matrix:
            return (probs >= MULTI_LABEL_THRESHOLD).astype(int)
        predicted: NDArray[Any] = self.classes_[probs.argmax(axis=1)]
        return predicted

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.classifier_tags.multi_label, tags.non_deterministic = True, self.seed is None
        return tags


def _texts_of(X: Any) -> list[str]:
    """A table of one column also serves. Iterating over a DataFrame would give its columns' names."""
    shape = getattr(X, "shape", (0,))
    if isinstance(X, str) or shape[1:] not in ((), (1,)):
        raise CharlmError("TextClassifier takes a list of strings, or one column of them. It needs no vectorizer.")
    return np.asarray(X, object).ravel().tolist() if shape[1:] else list(X)
