"""Write the sample files of the present format version, and their scores: python tests/formats/make.py

Later releases must still open them. So once a version is released, its folder never changes.
"""

import itertools
import json
import shutil
import signal
from pathlib import Path

import charlm
from charlm.storage.versions import FORMAT_VERSION
from charlm.training.events import Stepped
from charlm.training.options import TrainOptions
from charlm.training.run import Interrupted, run

FOLDER = Path(__file__).parent / str(FORMAT_VERSION)
CORPUS = FOLDER / "corpus.txt"
WORDS = [["anna", "the cat", "a fox", "민수"], ["saw", "fed", "met"], ["the hen", "a cat", "otto"], ["today", "again"]]
TEXTS = ["anna saw the hen today", "민수 met otto", "", "a zebra ☃"]
SMALL = {"hidden": 6, "embedding": 4, "batch_size": 4, "bptt": 8, "lr": 0.03, "steps": 60, "seed": 1, "threads": 1}
MODELS = {
    "char": {"cell": "lstm-peephole", "layers": 2, "ngrams": True, "recall": True},
    "word": {"cell": "gru", "layers": 1, "ngrams": False},
    "sentencepiece": {"cell": "gru-original", "layers": 1, "ngrams": False, "vocab_size": 320},
}
RUN = SMALL | {"cell": "lstm", "layers": 1, "ngrams": True, "carry": True, "device": "cpu"}
STOP = 40


def interrupt(event):
    if isinstance(event, Stepped) and event.step == STOP:
        signal.raise_signal(signal.SIGINT)


def scores(model):
    return {text: model.score(text).log_prob for text in TEXTS}


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    CORPUS.write_text("".join(" ".join(words) + "\n" for words in itertools.product(*WORDS)), "utf-8")
    for tokenizer, options in MODELS.items():
        charlm.train(CORPUS, tokenizer=tokenizer, output=FOLDER / f"{tokenizer}.safetensors", **SMALL, **options)
    try:
        run([CORPUS], None, TrainOptions.from_keywords(RUN | {"output": FOLDER / "run.safetensors"}), interrupt)
    except Interrupted as interruption:
        interruption.path.unlink()
    expected = {
        "scores": {path.name: scores(charlm.load(path)) for path in sorted(FOLDER.glob("*.safetensors*"))},
        "resumed": scores(charlm.train(CORPUS, **RUN)),
    }
    (FOLDER / "expected.json").write_text(json.dumps(expected, ensure_ascii=False, indent=1) + "\n", "utf-8")


if __name__ == "__main__":
    main()
