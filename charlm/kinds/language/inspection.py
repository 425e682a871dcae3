"""A language model's states, gates and expectations as it reads one text."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from charlm.arrays import Floats
from charlm.kinds.inspection import Inspection, check_length
from charlm.kinds.language.incremental import IncrementalScorer
from charlm.kinds.language.options import ScoreOptions
from charlm.kinds.language.runtime import Runtime
from charlm.kinds.language.scoring import label_log_probs, score_texts
from charlm.layers.tracing import LayerTrace, trace_stack
from charlm.text.tokenizers import EOS, Tokenizer, Tokens

_ALTERNATIVES = 5


def inspect_text(runtime: Runtime, text: str, label: str | None = None) -> Inspection:
    """Each line or paragraph is read by itself, as in scoring. The label is by default the likeliest."""
    sequences = [sequence for sequence in runtime.sequences(text) if sequence]
    encoded = [runtime.stored.tokenizer.encode([runtime.as_scored(sequence)]).ids for sequence in sequences]
    check_length(max(0, sum(map(len, encoded)) - 1))
    encoded[-1] = encoded[-1][:-1]  # the text may go on, so it has no last EOS
    if (labels := list(runtime.stored.labels)) and label is None:
        # Each sequence's score includes the label's prior, which must count once.
        log_prior = np.log(list(runtime.stored.labels.values()))
        label = labels[np.argmax((label_log_probs(runtime, sequences, 1) - log_prior).sum(axis=0) + log_prior)]
    parts = [_inspect_sequence(runtime, *each, label) for each in zip(sequences, encoded, strict=True) if len(each[1])]
    return Inspection(
        tokens=[token for part in parts for token in part.tokens],
        layers=[_joined(traces) for traces in zip(*(part.layers for part in parts), strict=True)],
        surprise=np.concatenate([part.surprise for part in parts]),
        alternatives=[likeliest for part in parts for likeliest in part.alternatives or ()],
        label=label,
    )


def _inspect_sequence(runtime: Runtime, text: str, tokens: Tokens, label: str | None) -> Inspection:
    """The first token is read after EOS. A last EOS is shown as the break that it stands for."""
    network, tokenizer = runtime.network, runtime.stored.tokenizer
    architecture, tensors = network.architecture, network.tensors
    ids, ended = np.append(EOS, tokens).astype(np.int64)[:, None], bool(tokens[-1] == EOS)
    options = ScoreOptions(tokens=True, eos=ended, label=label, unit=runtime.stored.corpus.unit)
    steps = score_texts(runtime, IncrementalScorer(runtime), [text], options)[0].steps or []
    layers = [
        {name: tensors[f"layers.{index}.{name}"] for name in architecture.layer_shapes(index)}
        for index in range(architecture.layers)
    ]
    start = network.start(1, None if label is None else np.array([runtime.label_index(label)]))
    _, opened = network.read(ids[:1], start)
    vectors = network.inputs.read(ids[1:], opened.history)[0]
    outputs, _ = network.read(ids[:-1], start)
    return Inspection(
        tokens=[step.token for step in steps[: len(steps) - ended]] + [runtime.separator] * ended,
        layers=trace_stack(architecture.cell, layers, vectors[:, 0], opened.recurrent[:, 0]),
        surprise=np.array([-step.log_prob / math.log(2) for step in steps], np.float32),
        alternatives=[_likeliest(tokenizer, network.log_probs(outputs[step])[0]) for step in range(len(steps))],
    )


def _joined(traces: Sequence[LayerTrace]) -> LayerTrace:
    first = traces[0]
    return replace(
        first,
        state=np.concatenate([trace.state for trace in traces]),
        memory=None if first.memory is None else np.concatenate([trace.memory for trace in traces]),
        gates={letter: np.concatenate([trace.gates[letter] for trace in traces]) for letter in first.gates},
    )


def _likeliest(tokenizer: Tokenizer, log_probs: Floats) -> dict[str, float]:
    tokens = np.argsort(-log_probs, kind="stable")[:_ALTERNATIVES].tolist()
    likeliest: dict[str, float] = {}
    for token in tokens:
        # A byte piece can have the text of an ordinary one.
        label = tokenizer.label(token)
        likeliest[label] = likeliest.get(label, 0) + math.exp(log_probs[token])
    return likeliest
