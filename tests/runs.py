"""Training runs that a test can watch, signal and compare."""

import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
from conftest import CORPORA, TINY

import charlm
from charlm.kinds import find_kind
from charlm.kinds.language.dataset import LanguageDataset
from charlm.kinds.language.train import LanguageTask
from charlm.kinds.train import Interrupted, train_model
from charlm.training import checkpoints
from charlm.training.events import Note, Stepped, ignore
from charlm.training.options import TrainOptions
from charlm.training.task import Cursor, RandomStream, Sources
from charlm.training.weights import Weights

NAMES, KOREAN = CORPORA / "names.txt", CORPORA / "korean.txt"
MODEL, RESUME = Path("model.safetensors"), Path("model.safetensors.resume")
CORPUS_FILE, RECORD = Path("model.safetensors.corpus"), Path("checkpoints/.trained.jsonl")
FIXED = TINY | {"cell": "lstm", "layers": 1, "lr": 0.01, "dropout": 0.1, "device": "cpu"}


class Run:
    """Trains in this process. With `stop_at`, it sends itself `stop_by` after that step."""

    def __init__(self, corpus=NAMES, stop_at=None, stop_by=signal.SIGINT, **options):
        self.losses, self.notes, self.interrupted = {}, "", False
        self._stop_at, self._stop_by = stop_at, stop_by
        try:
            self.model = train_model(Sources([corpus]), TrainOptions.from_keywords(options), self._report)[0]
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


def checkpoint(path=RESUME):
    return checkpoints.read(path, find_kind)


def saved_step(path=RESUME):
    return checkpoint(path).position.step if path.exists() else -1


def assert_same_weights(path, other):
    first, second = (charlm.load(each).stored.tensors for each in (path, other))
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def files(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def _disturbed(tensors):
    """Weights that start at zero would pass no gradient on."""
    random = np.random.default_rng(0)
    return {
        name: each + random.normal(0, 0.02, each.shape).astype(each.dtype) if each.dtype.kind == "f" else each
        for name, each in tensors.items()
    }


def first_step(ranks, corpus=KOREAN, **options):
    """The loss and the gradients of a new run's first step, with every dropout on."""
    options = TrainOptions.from_keywords(FIXED | {"steps": 1, "ngrams": True, "recall": True} | options)
    corpus = LanguageDataset.read(Sources([corpus]), options, None, ignore)
    plan, stored = LanguageTask.initialize(corpus, options, options.seed, None, ranks, ignore)
    plan = replace(plan, input_dropout=0.1, weight_dropout=0.1, candidates=corpus.tokenizer.size // 2)
    stored = replace(stored, tensors=_disturbed(stored.tensors))
    task = LanguageTask(corpus, plan, stored, Cursor(), ranks, 1)
    weights = Weights(task, stored.tensors, plan, ranks)
    loss = task.loss(RandomStream.STEP.generator(plan.seed, 0), 0).mean
    weights.backward(loss)
    result = {
        name: weight.grad.cpu().numpy().copy() for name, weight in weights.by_name.items() if weight.requires_grad
    }
    return result | {"loss": np.array(loss.item())}
