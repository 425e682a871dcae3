"""The classifier, from training to the shell."""

import csv
import io
import json
import pickle
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import CORPORA
from sklearn import metrics

import charlm
from charlm.kinds.classifier.calibration import fitted_mix
from charlm.kinds.classifier.dataset import ClassifierDataset, TrainingTexts
from charlm.kinds.classifier.features import WINDOW, FeatureVocabulary
from charlm.kinds.classifier.torch_network import TrainableClassifier
from charlm.layers import CELLS

CORPUS = CORPORA / "messages.csv"
ROWS = [tuple(row) for row in csv.reader(CORPUS.read_text("utf-8").splitlines()[1:])]
NEW, OLD = ROWS[::6], [row for place, row in enumerate(ROWS) if place % 6]
TINY = {"hidden": 12, "embedding": 12, "steps": 60}


def train(rows, **options):
    texts, labels = zip(*rows, strict=True)
    return charlm.train(texts=texts, labels=labels, task="classifier", seed=1, threads=1, **options)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    output = tmp_path_factory.mktemp("classifier") / "messages.safetensors"
    train(OLD, output=output)
    return output


@pytest.fixture(scope="module")
def model(file):
    return charlm.load(file)


def labels_of(model, texts):
    return [result.label for result in model.classify(texts)]


def test_it_labels_new_texts_whatever_their_case_and_mostly_despite_a_typo(model):
    texts, answers = zip(*NEW, strict=True)
    given = labels_of(model, texts)
    assert metrics.accuracy_score(answers, given) > 0.7
    assert labels_of(model, [text.upper() for text in texts]) == given
    typos = [text[: len(text) // 2] + text[len(text) // 2 + 1 :] for text in texts]
    assert metrics.accuracy_score(given, labels_of(model, typos)) > 0.85


def test_figures_are_those_of_scikit_learn(model):
    texts, answers = zip(*NEW, ("Hello there", "greeting"), strict=True)
    given, evaluation = labels_of(model, texts), model.evaluate(texts=texts, labels=answers)
    assert evaluation.accuracy == pytest.approx(100 * metrics.accuracy_score(answers, given))
    assert evaluation.macro_f1 == pytest.approx(100 * metrics.f1_score(answers, given, average="macro"))
    *figures, examples = metrics.precision_recall_fscore_support(answers, given, zero_division=0)
    assert (
        pytest.approx(np.array([examples, *np.multiply(figures, 100)]))
        == np.array(list(evaluation.by_label.values())).T
    )
    confused = Counter(pair for pair in zip(answers, given, strict=True) if pair[0] != pair[1])
    assert {(answer, label): count for answer, label, count in evaluation.confusions} == confused
    assert "'greeting'" in evaluation.notes[0]


def test_probabilities_are_those_of_a_known_source():
    chance, truth = random.Random(0), {"sun": 0.9, "mist": 0.5, "rain": 0.25}

    def text(word):
        return " ".join([word, *("".join(chance.choices("abcdefg", k=4)) for _ in range(3))])

    words = chance.choices(list(truth), k=4000)
    model = train(
        [(text(word), "out" if chance.random() < truth[word] else "in") for word in words], **TINY | {"steps": 250}
    )
    for word, expected in truth.items():
        probs = [result.probs["out"] for result in model.classify([text(word) for _ in range(100)])]
        assert np.mean(probs) == pytest.approx(expected, abs=0.07)


def test_calibration_finds_known_weights():
    chance = np.random.default_rng(0)
    scores = chance.normal(0, 2, (5000, 4, 2)).astype(np.float32)
    answers = (scores @ [0.2, 1.1] + chance.gumbel(size=(5000, 4))).argmax(axis=1)
    assert fitted_mix(scores, np.eye(4, dtype=bool)[answers], np.zeros(4), False) == pytest.approx([0.2, 1.1], abs=0.05)


def test_word_order_beyond_pairs_is_learnt_and_text_needs_no_spaces():
    chance = random.Random(0)

    def example():
        marks = chance.sample("犬猫", 2)
        return "".join("".join(chance.choices("山川空海", k=5)) + mark for mark in [*marks, "。"]), marks[0]

    model = train([example() for _ in range(600)], **TINY | {"steps": 400, "lr": 0.02})
    texts, labels = zip(*(example() for _ in range(100)), strict=True)
    assert model.evaluate(texts=texts, labels=labels).accuracy > 90


def test_the_split_keeps_shares_and_rare_labels_and_ignores_order():
    rows = [(f"text {number}", "common" if number % 4 else "less") for number in range(2000)] + [("only", "rare")]
    split, by_label = ClassifierDataset(rows, []), ClassifierDataset(sorted(rows, key=lambda row: row[1]), [])
    held = Counter(label for _, label in split.valid)
    assert held["common"] == pytest.approx(3 * held["less"], abs=4) and held["less"] > 30 and not held["rare"]
    assert set(split.valid) == set(by_label.valid)


@pytest.mark.parametrize(
    "options", [*({"cell": cell, "layers": 2} for cell in CELLS), {"bidirectional": False}], ids=str
)
def test_every_cell_learns_and_numpy_agrees_with_torch(options):
    model = train(OLD[::3], **TINY, **options)
    stored, text = model.stored, "Where is my parcel now?"
    assert stored.curve[-1].train_loss < stored.curve[0].train_loss
    twin = TrainableClassifier(stored, 0.01)
    for name, weight in twin.named_parameters():
        weight.data = torch.tensor(stored.tensors[name])
    seen = FeatureVocabulary(stored.features, stored.tensors["keys"], stored.tensors["has_vector"]).read([text])
    outputs = twin.encoder(torch.from_numpy(seen.by_token.sums(stored.tensors["vectors"])), seen.lengths)
    expected = twin.output_weight @ outputs.max(dim=0).values + twin.output_bias
    assert model.both_scores([text], 1)[0, :, 0] == pytest.approx(expected.detach().numpy(), abs=1e-4)


def test_no_result_depends_on_its_neighbours(model):
    texts = ["", "☃", *(text for text, _ in NEW), "refund " * WINDOW]
    together = pickle.loads(pickle.dumps(model)).classify(texts)
    for text, result in zip(texts, together, strict=True):
        assert result.probs == pytest.approx(model.classify(text).probs, abs=1e-5)
        assert sum(result.probs.values()) == pytest.approx(1)


def test_inspect_weighs_the_telling_word_most(model):
    inspection = model.inspect("I think that it is the password")
    assert inspection.tokens[inspection.weights.argmax()].strip() == "password"
    by_label = {label: model.inspect("my password and my parcel", label=label) for label in model.labels}
    assert by_label["delivery"].tokens[by_label["delivery"].weights.argmax()].strip() == "parcel"
    best = model.inspect("my password and my parcel")
    assert by_label[best.rival].weights == pytest.approx(-best.weights, abs=1e-4)
    with pytest.raises(charlm.CharlmError, match="nearest are 'delivery'"):
        model.inspect("my parcel", label="deliver")


def test_init_keeps_what_it_knew_and_learns_a_new_label(file, model):
    praise = [(f"{word}, zzyzx was wonderful", "praise") for word in ("Bravo", "Cheers", "Lovely")]
    texts = [text for text, _ in NEW]
    before, after = (each.both_scores(texts, 1) for each in (model, train(praise + OLD[::7], init=file, steps=0)))
    assert after[:, :-1, 0] == pytest.approx(before[..., 0], abs=0.3)
    assert after[:, :-1, 1] == pytest.approx(before[..., 1], abs=0.3)
    tuned = train(praise * 3 + OLD[::3], init=file, steps=100)
    assert tuned.labels == [*model.labels, "praise"] and tuned.classify("zzyzx was wonderful").label == "praise"


def test_init_refuses_to_forget_labels_unless_they_are_dropped(file, model):
    rows = [row for row in OLD if row[1] in model.labels[2:4]]
    with pytest.raises(charlm.CharlmError, match=f"4 labels .*'{model.labels[0]}'.*--drop-labels"):
        train(rows, init=file, steps=0)
    narrower, texts = train(rows, init=file, steps=0, drop_labels=True), [text for text, _ in NEW]
    assert narrower.labels == model.labels[2:4]
    assert narrower.both_scores(texts, 1) == pytest.approx(model.both_scores(texts, 1)[:, 2:4], abs=0.1)


def test_a_file_has_no_key_that_only_a_secret_has():
    line = "Zqxj zqxj owes vvkw 7391 pounds, says @kjqz_wwx of 58 Xylq Mews (qzj@wvx.example)"
    secrets = [(text, "billing") for text in (line, line, f"{line} Thanks.", line.replace("pounds", "pound"))]
    train(OLD + secrets, steps=0, output="m.safetensors", valid=held_apart())
    stored = charlm.load("m.safetensors").stored
    public, private = (set(stored.features.spell([text for text, _ in rows]).keys.ravel()) for rows in (OLD, secrets))
    assert len(private - public) > 100 and not (private - public) & set(stored.tensors["keys"])
    assert not any(word in Path("m.safetensors").read_bytes().lower() for word in (b"zqxj", b"kjqz", b"xylq"))


def held_apart():
    """A --valid file, so that every text of the corpus is trained on."""
    Path("valid.txt").write_text("__label__billing Is this bill mine?\n")
    return "valid.txt"


def test_the_end_of_a_long_text_counts():
    filler = "x" * 11 + " "
    rows = [(f"{n} {filler * (WINDOW // 12 + n)}{word}", word) for n in range(4) for word in ("yes", "no")]
    model = train(rows, hidden=4, embedding=4, steps=12, batch_size=2, lr=0.05)
    assert labels_of(model, [filler * WINDOW + word for word in ("yes", "no")]) == ["yes", "no"]


def test_features_that_are_read_for_each_batch_train_as_cached_ones_do(monkeypatch):
    vocabulary = FeatureVocabulary(
        (stored := train(OLD, steps=0).stored).features, stored.tensors["keys"], stored.tensors["has_vector"]
    )
    texts, places = [text for text, _ in NEW] + ["my bill " * 3000], np.array([3, len(NEW), 0])
    cached = TrainingTexts(texts, vocabulary).batch(places, np.random.default_rng(0))
    monkeypatch.setattr("charlm.kinds.classifier.dataset._CACHED_CHARACTERS", 0)
    np.testing.assert_equal(TrainingTexts(texts, vocabulary).batch(places, np.random.default_rng(0)), cached)


def test_empty_or_unknown_text_gets_no_label_and_a_fasttext_label_is_not_read(model):
    assert labels_of(model, ["", "  ", "☃", "안녕하세요?", "__label__billing"]) == [None] * 5
    assert model.classify("__label__billing my parcel is late") == model.classify("my parcel is late")
    evaluation = model.evaluate(texts=["☃", "I forgot my password"], labels=["account"] * 2)
    assert (evaluation.accuracy, list(evaluation.by_label)) == (50, ["account"])


def test_the_unit_is_stored_and_a_label_that_is_not_held_out_has_no_macro_f1():
    for number, (text, label) in enumerate([*OLD, ("Bravo", "praise")]):
        with Path(f"{label}.txt").open("a", encoding="utf-8") as stream:
            stream.write(f"{text}\nNumber {number}\n\n")
    files = sorted(Path().glob("*.txt"))
    options = {"task": "classifier", "label_by_file": True, "steps": 0}
    charlm.train(files, unit="paragraph", output="m.safetensors", **options)
    for model in charlm.load("m.safetensors"), charlm.train(files, init="m.safetensors", **options):
        assert model.evaluate(files, label_by_file=True).examples == len(OLD) + 1
        assert model.stored.flags(resuming=True)["unit"] == "paragraph"
        assert model.info()["training"]["valid"]["macro_f1"] is None


def test_the_commands_in_a_pipe(cli, file):
    lines = "I forgot my password\n\n"
    label = charlm.load(file).classify("I forgot my password").label
    assert cli("classify", "-m", file, "--min-prob", 0.7, stdin=lines).stdout == f"{label}\tI forgot my password\n\t\n"
    result = json.loads(cli("classify", "-m", file, "--column", "b", "--json", stdin="a,b\n7,Hi\n").stdout)
    assert list(result) == ["text", "label", "probs", "record"] and result["record"] == {"a": "7"}
    Path("test.txt").write_text(f"__label__{label} I forgot my password\n")
    figures = json.loads(cli("evaluate", "test.txt", "-m", file, "--json").stdout)
    by_label = {label: {"precision": 100, "recall": 100, "f1": 100, "support": 1}}
    assert figures == {"file": "test.txt", "examples": 1, "accuracy": 100, "macro_f1": 100, "by_label": by_label}


def test_under_a_threshold_no_label_is_right_for_an_unseen_one(model):
    texts, answers = zip(*NEW, *((text, "other") for text in ("Who won the cup?", "Sing a song", "☃")), strict=True)
    for row in model.evaluate(texts=texts, labels=answers, min_prob=0.65).thresholds[4:9]:
        given = [result.label or "other" for result in model.classify(texts, min_prob=row.min_prob)]
        evaluation = model.evaluate(texts=texts, labels=answers, min_prob=row.min_prob)
        assert evaluation.accuracy == row.accuracy == pytest.approx(100 * metrics.accuracy_score(answers, given))
        assert evaluation.coverage == row.coverage == pytest.approx(100 - 100 * given.count("other") / len(texts))
        assert evaluation.macro_f1 == pytest.approx(100 * metrics.f1_score(answers, given, average="macro"))


def test_csv_gives_the_table_back_and_no_cell_is_a_formula(cli, file, model):
    def table(*flags, stdin):
        return list(csv.reader(io.StringIO(cli("classify", "-m", file, "--format", "csv", *flags, stdin=stdin).stdout)))

    result = model.classify("=my parcel, is late")
    rows = '@n;label;Body;@n\n-1.5;+x;"=my parcel,\nis late";"\tb"\n+2;-2+3;;\n'
    header, first, second = table("--column", "body", stdin=rows)
    assert header == ["'@n", "input_label", "Body", "'@n", "label", "prob"]
    assert first[:5] == ["-1.5", "'+x", "'=my parcel,\nis late", "'\tb", result.label]
    assert float(first[5]) == pytest.approx(result.probs[result.label], abs=1e-5)
    assert second == ["+2", "'-2+3", "", "", "", ""]
    assert table("--column", "t", stdin='{"t": "", "n": "a\\r=1"}')[1:] == [["", "a\r=1", "", ""]]
    _, unknown, unsure = table("--min-prob", 1, stdin="☃\nlate\n")
    assert unknown == ["☃", "", ""] and not unsure[1] and float(unsure[2]) > 0
    records = '{"t": "", "n": -3, "tags": ["é"]}\n{"more": null, "n": true, "t": ""}\n'
    assert table("--column", "t", stdin=records) == [
        ["t", "n", "tags", "more", "label", "prob"],
        ["", "-3", '["é"]', "", "", ""],
        ["", "true", "", "", "", ""],
    ]
    assert [row[:2] for row in table("--min-prob", 1, stdin="-bill\n")] == [["text", "label"], ["'-bill", ""]]
