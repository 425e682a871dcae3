"""`TextClassifier` inside scikit-learn's own tools."""

import pickle
import random

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from charlm import CharlmError
from charlm.sklearn import TextClassifier

TINY = {"hidden": 4, "embedding": 4, "steps": 20, "seed": 1, "threads": 1}
WORDS = np.array(["sun", "rain", "fog"])
PLACES = np.arange(60) % 3
TEXTS = [f"{WORDS[place]} {random.Random(n).randrange(10**6)}" for n, place in enumerate(PLACES)]


@pytest.mark.parametrize("classes", [[10, 9, -1], ["b c", " a", "1.0"]])
def test_predictions_are_the_classes_as_they_were_given(classes):
    fitted = TextClassifier(**TINY).fit(pd.DataFrame({"text": TEXTS}), np.array(classes)[PLACES])
    copy = pickle.loads(pickle.dumps(fitted))
    assert copy.classes_.tolist() == sorted(classes) and copy.predict(WORDS).tolist() == classes
    probs = copy.predict_proba([*WORDS, ""])
    assert copy.classes_[probs[:3].argmax(axis=1)].tolist() == classes and probs.sum(axis=1) == pytest.approx(1)


def test_it_is_cloned_searched_and_cross_validated_in_a_pipeline():
    estimator = TextClassifier(**TINY)
    assert is_classifier(estimator) and clone(estimator).get_params() == estimator.get_params()
    assert repr(TextClassifier(epochs=2)) == "TextClassifier(epochs=2)"
    pipeline = make_pipeline(FunctionTransformer(np.char.upper), estimator)
    assert cross_val_score(pipeline, TEXTS, PLACES, cv=2).min() == 1
    search = GridSearchCV(pipeline, {"textclassifier__steps": [0, 20]}, cv=2, scoring="neg_log_loss", refit=False)
    assert search.fit(TEXTS, PLACES).best_params_ == {"textclassifier__steps": 20}


def test_an_indicator_matrix_gives_one_back():
    marks = np.array([[1, 0, 1, 0], [0, 0, 0, 0], [0, 0, 1, 0]])
    fitted = TextClassifier(**TINY | {"steps": 60}).fit(TEXTS, csr_matrix(marks[PLACES]))
    assert fitted.predict(TEXTS).tolist() == marks[PLACES].tolist()


def test_misuse_is_refused():
    with pytest.raises(NotFittedError):
        TextClassifier().predict(["a"])
    with pytest.raises(ValueError, match="epoch"):
        TextClassifier(epoch=1)
    with pytest.raises(CharlmError, match="MultiLabelBinarizer"):
        TextClassifier(label_separator="|").fit(["a", "b"], ["x|y", "x"])
    with pytest.raises(CharlmError, match="no vectorizer"):
        TextClassifier().fit(np.ones((2, 3)), [0, 1])
