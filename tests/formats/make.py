"""Write the sample files of the present format version, and their results: python tests/formats/make.py

Later releases must still open them. So once a version is released, its folder never changes.
"""

import itertools
import json
import shutil
import signal
from pathlib import Path

import charlm
from charlm.kinds.train import Interrupted, train_model
from charlm.storage.container import FORMAT_VERSION
from charlm.training.events import Stepped
from charlm.training.options import TrainOptions
from charlm.training.task import Sources

WORDS = [["anna", "the cat", "a fox", "민수"], ["saw", "fed", "met"], ["the hen", "a cat", "otto"], ["today", "again"]]
LINES = [" ".join(words) for words in itertools.product(*WORDS)]
TEXTS = ["anna saw the hen today", "민수 met otto", "", "a zebra ☃"]
NAMES = ("anna", "민수", "otto")
CORPORA = {
    "corpus.txt": LINES,
    "labelled.csv": ["text,label", *(f"{line},{line.split()[-1]}" for line in LINES)],
    "several.txt": [f"__label__{line.split()[-1]} {'__label__cat ' * ('cat' in line)}{line}" for line in LINES],
    "tagged.conll": [
        "".join(f"{word} {'B-PER' if word in NAMES else 'O'}\n" for word in line.split()) for line in LINES
    ],
    "pairs.tsv": [f"{line}\t{line.split()[0].upper()}" for line in LINES],
}
SMALL = {
    "hidden": 6,
    "embedding": 4,
    "batch_size": 4,
    "lr": 0.03,
    "steps": 60,
    "seed": 1,
    "threads": 1,
    "device": "cpu",
}
COUNTS, COLUMNS = {"bptt": 8, "ngrams": True, "recall": True}, {"column": "text", "label_column": "label"}
# Each is written as a model, and as the resume file of the same run.
RUNS = {
    "char": ("corpus.txt", COUNTS | {"cell": "lstm-peephole", "layers": 2, "carry": True}),
    "labelled": ("labelled.csv", COUNTS | COLUMNS | {"tokenizer": "word", "cell": "gru"}),
    "sentencepiece": ("corpus.txt", {"bptt": 8, "tokenizer": "sentencepiece", "vocab_size": 320}),
    "classifier": ("labelled.csv", COLUMNS | {"task": "classifier"}),
    "multi-label": ("several.txt", {"task": "classifier"}),
    "tagger": ("tagged.conll", {"task": "tagger"}),
    "translator": ("pairs.tsv", {"task": "translator"}),
}
STOP = 40


def results(model):
    """A number or a text for each of `TEXTS`."""
    if isinstance(model, charlm.Classifier):
        return {each.text: each.probs["today"] for each in model.classify(TEXTS)}
    if isinstance(model, charlm.Tagger):
        return {each.text: " ".join(each.tags) for each in model.tag(TEXTS)}
    if isinstance(model, charlm.Translator):
        return {f"{each.source} > {each.text}": each.log_prob for each in model.translate(TEXTS)}
    return {each.text: each.log_prob for each in model.score(TEXTS)}


def interrupt(event):
    if isinstance(event, Stepped) and event.step == STOP:
        signal.raise_signal(signal.SIGINT)


def main():
    folder = Path(__file__).parent / str(FORMAT_VERSION)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, lines in CORPORA.items():
        (folder / name).write_text("".join(line + "\n" for line in lines), "utf-8")
    for name, (corpus, flags) in RUNS.items():
        options = SMALL | flags | {"output": folder / f"{name}.safetensors"}
        try:
            train_model(Sources([folder / corpus]), TrainOptions(**options), interrupt)
        except Interrupted:
            charlm.train(folder / corpus, **SMALL | flags).save(options["output"])
    models = [path for path in sorted(folder.glob("*.safetensors*")) if path.suffix != ".corpus"]
    expected = {"scores": {path.name: results(charlm.load(path)) for path in models}}
    (folder / "expected.json").write_text(json.dumps(expected, ensure_ascii=False, indent=1) + "\n", "utf-8")


if __name__ == "__main__":
    main()
