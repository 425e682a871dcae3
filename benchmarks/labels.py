"""The classifier and `audit` beside linear SVMs, and the labelled language model, with no tuning flag but --time.

python -m benchmarks.labels DATA [--only banking] [--stock-epoch SECONDS]
"""

import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

import charlm
from benchmarks.harness import megabytes, parser_for, print_table, seconds_and_mebibytes, stock_epoch, train_for
from charlm.jobs.auditing import audit
from charlm.options import flag_of
from charlm.text.labelled import LabelledReading, read_labelled
from charlm.text.labels import labels_in

_BINS = 15
_CHANGED_SHARE = 0.03
_TIMED_TEXTS = 100_000


class Case(NamedTuple):
    corpus: str
    stock_epochs: int
    reading: dict[str, Any]


CASES = [Case("korean", 3, {"label_by_file": True}), Case("banking", 2, {"column": "text", "label_column": "category"})]


def read(files: Sequence[Path], reading: dict[str, Any]) -> tuple[list[str], list[str]]:
    batches = list(read_labelled(files, LabelledReading(**reading), may_be_several=True))
    return [text for each in batches for text in each.texts], [label for each in batches for label in each.labels]


def svm(head: Any = None) -> Any:
    """On TF-IDF of words, word pairs and character n-grams."""
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4), sublinear_tf=True)
    return make_pipeline(make_union(words, characters), LinearSVC(C=0.5) if head is None else head)


def calibration_error(right: Any, confidence: Any) -> str:
    return f"{np.abs(np.bincount((confidence * _BINS).astype(int), right - confidence)).sum() / len(right):.3f}"


def with_typo(text: str, chance: random.Random) -> str:
    place = chance.randrange(len(text))
    return text[:place] + text[place + 1 :]


def classifier_row(case: Case, folder: Path, model: Path, epoch: float | None) -> list[object]:
    train, test = (sorted(folder.glob(f"{split}.*")) for split in ("train", "test"))
    flags = [flag_of(name) + ("" if value is True else f"={value}") for name, value in case.reading.items()]
    seconds = train_for(case.stock_epochs * stock_epoch(epoch), model, *train, "--task", "classifier", *flags)
    # Korean's files are named like train.positive.txt.
    texts, answers = read(test, case.reading)
    answers = [answer.replace("test.", "train.") for answer in answers]
    classifier, chance = charlm.load(model, task="classifier"), random.Random(0)
    results = classifier.classify(texts)
    given, confidence = (
        np.array([each.label for each in results]),
        np.array([max(each.probs.values()) for each in results]),
    )
    right = given == answers
    kept = given == np.array([each.label for each in classifier.classify([with_typo(text, chance) for text in texts])])

    lines = model.with_suffix(".txt")
    lines.write_text("".join(text + "\n" for text in chance.choices(texts, k=_TIMED_TEXTS)), "utf-8")
    labelling_seconds, memory = seconds_and_mebibytes("classify", "-f", lines, "-m", model)
    began = time.perf_counter()
    peer = svm().fit(*read(train, case.reading))
    peer_figures = f"{time.perf_counter() - began:.0f}", f"{100 * peer.score(texts, answers):.2f}"
    return [
        *(case.corpus, case.stock_epochs, seconds, f"{100 * right.mean():.2f}", *peer_figures[::-1]),
        *(
            calibration_error(right, confidence),
            f"{kept.mean():.1%}",
            f"{_TIMED_TEXTS / labelling_seconds:,.0f}",
            memory,
            megabytes(model),
        ),
    ]


def requests_rows(folder: Path) -> Iterator[list[object]]:
    """The calibration error is over the labels that are not plainly absent, since the rest would hide it."""
    reading = {"column": "text", "label_column": "labels"}
    (texts, answers), (new_texts, new_answers) = (
        read([folder / f"{split}.jsonl"], reading) for split in ("train", "test")
    )
    sets, binarizer = list(map(labels_in, answers)), MultiLabelBinarizer()
    marks, truth = binarizer.fit_transform(sets), binarizer.transform(map(labels_in, new_answers))

    def figures(given: Any) -> list[str]:
        return [f"{100 * f1_score(truth, given, average=each, zero_division=0):.1f}" for each in ("micro", "macro")]

    for seed in (1, 2, 3):
        began = time.perf_counter()
        model = charlm.train(texts=texts, labels=sets, task="classifier", seed=seed, device="cpu")
        seconds = f"{time.perf_counter() - began:.0f}"
        probs = np.array([[each.probs[label] for label in binarizer.classes_] for each in model.classify(new_texts)])
        error = calibration_error(truth[probs > 0.05], probs[probs > 0.05])
        yield [f"charlm, seed {seed}", seconds, *figures(probs >= 0.5), error]
    began = time.perf_counter()
    peer = svm(OneVsRestClassifier(LinearSVC(class_weight="balanced"))).fit(texts, marks)
    yield ["a balanced SVM for each label", f"{time.perf_counter() - began:.0f}", *figures(peer.predict(new_texts)), ""]


def audit_rows(folder: Path) -> Iterator[list[object]]:
    """Some labels are changed at random. Each method lists that many rows, from five folds."""
    texts, answers = read([folder / "train.csv"], CASES[1].reading)
    chance, labels = random.Random(0), sorted(set(answers))
    changed = chance.sample(range(len(texts)), round(_CHANGED_SHARE * len(texts)))
    for place in changed:
        answers[place] = chance.choice([label for label in labels if label != answers[place]])

    def row(name: str, ranking: Any) -> list[object]:
        return [name, f"{time.perf_counter() - began:.0f}", f"{np.isin(ranking[: len(changed)], changed).mean():.1%}"]

    began = time.perf_counter()
    yield row("`charlm audit`", [each.line - 1 for each in audit(texts=texts, labels=answers, seed=1, device="cpu")])
    began = time.perf_counter()
    scores = cross_val_predict(svm(), texts, answers, method="decision_function")
    own = scores[np.arange(len(texts)), np.searchsorted(labels, answers)]
    yield row("the SVM's score for the given label", own.argsort())
    yield row("its margin to the best label", (own - scores.max(axis=1)).argsort())


def surnames_row(folder: Path, model: Path, epoch: float | None) -> list[object]:
    seconds = train_for(stock_epoch(epoch), model, folder / "train", "--label-by-file")
    columns = (folder / "test.csv").read_text("utf-8").partition("\n")[0].split(",")
    names, labels = read([folder / "test.csv"], dict(zip(("column", "label_column"), columns, strict=True)))
    language, characters = charlm.load(model, task="language-model"), sum(len(name) + 1 for name in names)
    given = sum(language.score(name, label=label).log_prob for name, label in zip(names, labels, strict=True))
    mixed = sum(score.log_prob for score in language.score(names))
    accuracy = language.evaluate(texts=names, labels=labels).accuracy
    return ["surnames", 1, seconds, f"{-given / characters:.3f}", f"{-mixed / characters:.3f}", f"{accuracy:.1f}"]


def main() -> None:
    given = parser_for(__doc__, [*(case.corpus for case in CASES), "requests", "audit", "surnames"]).parse_args()
    epoch, budget = given.stock_epoch, ["Set", "Stock epochs", "Seconds"]
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.safetensors")
        if cases := [case for case in CASES if case.corpus in given.only]:
            costs = ["Texts/s", "MiB in use", "File, MB"]
            print_table(
                [*budget, "Accuracy", "SVM", "Its seconds", "ECE", "Kept with a typo", *costs],
                (classifier_row(case, given.data / case.corpus, model, epoch) for case in cases),
            )
        if "requests" in given.only:
            print_table(["requests", "Seconds", "Micro F1", "Macro F1", "ECE"], requests_rows(given.data / "requests"))
        if "audit" in given.only:
            print_table(["banking", "Seconds", "Top rows that were changed"], audit_rows(given.data / "banking"))
        if "surnames" in given.only:
            header = [*budget, "Nats/char, given the label", "Of the mixture", "Accuracy"]
            print_table(header, [surnames_row(given.data / "surnames", model, epoch)])


if __name__ == "__main__":
    main()
