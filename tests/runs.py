"""Training runs that a test can watch, signal and compare."""

import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
from conftest import CORPORA, TINY

from charlm.kinds.language import modelfile
from charlm.kinds.language.learning import spool
from charlm.kinds.language.learning.batches import Batches, Cursor
from charlm.kinds.language.learning.corpus import prepare
from charlm.training import checkpoints
from charlm.training.events import Note, Stepped, ignore
from charlm.training.options import TrainOptions
from charlm.training.run import Interrupted, run
from charlm.training.start import first_checkpoint
from charlm.training.trainer import Trainer

NAMES, KOREAN = CORPORA / "names.txt", CORPORA / "korean.txt"
MODEL, RESUME = Path("model.safetensors"), Path("model.safetensors.resume")
FIXED = TINY | {"cell": "lstm", "layers": 1, "lr": 0.01, "dropout": 0.1, "device": "cpu"}


class Run:
    """Trains in this process. With `stop_at`, it sends itself `stop_by` after that step."""

    def __init__(self, corpus=NAMES, stop_at=None, stop_by=signal.SIGINT, **options):
        self.losses, self.notes, self.interrupted = {}, "", False
        self._stop_at, self._stop_by = stop_at, stop_by
        try:
            self.model = run([corpus], None, TrainOptions.from_keywords(options), self._report).model
        except Interrupted as interruption:
            self.model, self.interrupted = interruption.model, True
        self.training = self.model.info()["training"]

    def _report(self, event):
        if isinstance(event, Note):
            self.notes += event.text + "\n"
        elif isinstance(event, Stepped):
            self.losses[event.step] = event.train_loss
            if event.step == self._stop_at:
                signal.raise_signal(self._stop_by)


def saved_step(path=RESUME):
    return checkpoints.read(path).position.step if path.exists() else -1


def assert_same_weights(path, other):
    first, second = (modelfile.read(Path(each)).tensors for each in (path, other))
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def files(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def first_step(ranks, corpus=KOREAN, **options):
    """The loss, the gradients and the n-gram vectors' update of a new run's first step, with every dropout on."""
    options = TrainOptions.from_keywords(FIXED | {"steps": 1, "ngrams": True, "recall": True} | options)
    prepared = prepare(spool.lines_of_files([corpus], options), options, ignore)
    start = first_checkpoint(prepared, options, None, ranks, ignore)
    candidates = prepared.tokenizer.size // 2
    plan = replace(start.plan, input_dropout=0.1, weight_dropout=0.1, candidates=candidates)
    trainer = Trainer(plan, start.best.tensors, prepared, ranks)
    loss, norm = trainer.backward(0, Batches(prepared, plan, Cursor()).next())
    result = {
        name: weight.grad.cpu().numpy().copy() for name, weight in trainer.weights.items() if weight.requires_grad
    }
    trainer.update(1, norm)
    return result | {"ngram_vectors": trainer.export()["ngram_vectors"], "loss": np.array(loss)}
