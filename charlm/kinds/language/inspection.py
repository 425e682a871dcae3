"""A language model's states, gates and expectations as it reads one text."""

import math

import numpy as np

from charlm.arrays import Floats
from charlm.kinds.inspection import Inspection, check_length
from charlm.kinds.language.model import LanguageModel
from charlm.layers.tracing import trace_stack
from charlm.text.cleaning import unwrap
from charlm.text.tokenizers import EOS, Tokenizer

_ALTERNATIVES = 5


def inspect_text(model: LanguageModel, text: str, label: str | None = None) -> Inspection:
    """The first token is read after EOS, as in scoring. The label is by default the likeliest."""
    network, tokenizer, labels = model.network, model.parts.tokenizer, list(model.parts.labels)
    architecture, tensors = network.architecture, network.tensors
    text = unwrap(text) if model.parts.corpus.unwrap else text
    ids = np.append(EOS, tokenizer.encode([text]).ids[:-1]).astype(np.int64)[:, None]
    check_length(len(ids) - 1)
    if labels and label is None:
        label = model.classify(text).label
    steps = model.score(text, tokens=True, eos=False, label=label).steps or []
    layers = [
        {name: tensors[f"layers.{index}.{name}"] for name in architecture.layer_shapes(index)}
        for index in range(architecture.layers)
    ]
    start = network.start(1, None if label is None else np.array([labels.index(label)]))
    _, opened = network.read(ids[:1], start)
    vectors = network.inputs.read(ids[1:], opened.history)[0]
    outputs, _ = network.read(ids[:-1], start)
    return Inspection(
        tokens=[step.token for step in steps],
        layers=trace_stack(architecture.cell, layers, vectors[:, 0], opened.recurrent[:, 0]),
        surprise=np.array([-step.log_prob / math.log(2) for step in steps], np.float32),
        alternatives=[_likeliest(tokenizer, network.log_probs(outputs[step])[0]) for step in range(len(steps))],
        label=label,
    )


def _likeliest(tokenizer: Tokenizer, log_probs: Floats) -> dict[str, float]:
    tokens = np.argsort(-log_probs, kind="stable")[:_ALTERNATIVES].tolist()
    likeliest: dict[str, float] = {}
    for token in tokens:
        # A byte piece can have the text of an ordinary one.
        label = tokenizer.label(token)
        likeliest[label] = likeliest.get(label, 0) + math.exp(log_probs[token])
    return likeliest
