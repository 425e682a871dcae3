"""A language model as a graph of standard ONNX operators."""

import json
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, TensorProto, checker, helper

from charlm.arrays import Floats, Tensors
from charlm.errors import CharlmError
from charlm.jobs.exporting import onnx_counts, onnx_version1
from charlm.jobs.exporting.onnx_builder import Builder
from charlm.kinds.language.architecture import Architecture
from charlm.kinds.language.modelfile import ModelParts
from charlm.layers import CELLS
from charlm.layers.reference import LAYER_NORM_EPSILON
from charlm.text import tokenizers
from charlm.version import __version__

OPSET = 17  # the first with LayerNormalization

# Each cell's operator, and the order in which that takes the cell's gates.
_OPERATORS = {
    "gru": ("GRU", "zrn"),
    "lstm": ("LSTM", "iofg"),
    "rnn": ("RNN", "h"),
    "gru-original": ("GRU", "zrn"),
    "gru-simple": ("GRU", "zrn"),
    "lstm-peephole": ("LSTM", "iofg"),
}


def onnx_file(parts: ModelParts) -> bytes:
    # Protobuf cannot so much as count the bytes of a larger message. gru-simple gains a third gate.
    architecture = parts.architecture
    added = architecture.ngram_slots + architecture.recurrent_parameters // 2 * (architecture.cell == "gru-simple")
    added += architecture.vocabulary * architecture.mixed_width
    if sum(tensor.nbytes for tensor in parts.tensors.values()) + 4 * added > 0.9 * checker.MAXIMUM_PROTOBUF:
        raise CharlmError(
            "This model would be near or over ONNX's limit of 2 GiB for one file. "
            "Train a smaller one, or one with --no-recall."
        )
    model = helper.make_model_gen_version(
        build_graph(architecture, parts.tensors),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="charlm",
        producer_version=__version__,
    )
    tokenizer = parts.tokenizer
    metadata: dict[str, object] = {
        "tokenizer": tokenizers.to_json(tokenizer),
        "vocabulary": [tokenizer.label(token) for token in range(tokenizer.size)],
        "corpus": {"unit": parts.corpus.unit, "carry": parts.corpus.carry},
    }
    if parts.corpus.unwrap:
        metadata["unwrap"] = True
    if parts.labels:
        metadata["labels"] = [{"name": name, "sequences": count} for name, count in parts.labels.items()]
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    data: bytes = model.SerializeToString()
    return data


def build_graph(architecture: Architecture, tensors: Tensors) -> GraphProto:
    """A row of the state holds each layer's parts, the last ids read and, for the counts, how many of those there are.

    float32 holds such numbers exactly. EOS is 0, so the start state is all zeros.
    """
    op, cell = Builder(), CELLS[architecture.cell]
    context = architecture.context if architecture.has_counts else onnx_version1.context(architecture)
    widths = [architecture.hidden] * (architecture.layers * cell.state_parts)
    widths += [context] * bool(context) + [1] * architecture.has_counts
    parts = op.node("Split", ["state", widths], len(widths), axis=1)
    recurrent = architecture.layers * cell.state_parts

    def by_step(values: str) -> str:
        """From [B * T, any] to [B, T, any]."""
        return op("Reshape", values, op("Concat", op("Shape", "ids"), [-1], axis=0))

    def linear(name: str, values: str) -> str:
        return op("Gemm", values, tensors[f"{name}_weight"], tensors.get(f"{name}_bias", ""), transB=1)

    embedding, window = op.constant(tensors["embedding"]), "ids"
    vectors, old_boosts = op("Gather", embedding, "ids"), list[str]()
    if context:
        window = op("Concat", op.integers(parts[recurrent]), "ids", axis=1)
        parts[recurrent] = op.floats(op.part(window, -context, None, axis=1))
    if architecture.labels:
        vectors = op("Add", vectors, op("Unsqueeze", op("Gather", tensors["label_vectors"], "label"), [1]))
    if index := architecture.index_of(tensors):
        known = op.integers(parts[-1])
        parts[-1] = op.floats(op("Min", op("Add", known, op("Shape", "ids", start=1)), context))
        earlier, reach = onnx_counts.contexts(op, architecture, window, known)
        tallies, mixed = onnx_counts.tally(op, index, tensors["embedding"], earlier, reach)
        vectors = op("Add", vectors, by_step(linear("count", mixed)))
    if architecture.has_old_tables:
        added, old_boosts = onnx_version1.looked_up(op, architecture, tensors, window, context)
        vectors = op("Sum", vectors, *added)

    vectors = op("Transpose", vectors, perm=[1, 0, 2])
    for layer in range(architecture.layers):
        weights = {name: tensors[f"layers.{layer}.{name}"] for name in architecture.layer_shapes(layer)}
        own = slice(layer * cell.state_parts, (layer + 1) * cell.state_parts)
        vectors, parts[own] = _layer(op, cell.name, weights, vectors, parts[own])
    op.node("Concat", list(parts), ["next_state"], axis=1)

    hidden = op("Flatten", op("Transpose", vectors, perm=[1, 0, 2]), axis=2)
    hidden = op("LayerNormalization", hidden, np.ones(architecture.hidden, np.float32), epsilon=LAYER_NORM_EPSILON)
    if architecture.tied:
        logits = op("Gemm", linear("projection", hidden), embedding, tensors["output_bias"], transB=1)
    else:
        logits = linear("output", hidden)
    if index:
        logits = onnx_counts.boosted(op, logits, linear("gain", hidden), tallies)
    op.node("LogSoftmax", [op("Sum", by_step(logits), *old_boosts)], ["log_probs"], axis=-1)

    declare, floats, integers = helper.make_tensor_value_info, TensorProto.FLOAT, TensorProto.INT64
    inputs = [declare("ids", integers, ["batch", "time"]), declare("state", floats, ["batch", sum(widths)])]
    if architecture.labels:
        inputs.append(declare("label", integers, ["batch"]))
    outputs = [
        declare("log_probs", floats, ["batch", "time", architecture.vocabulary]),
        declare("next_state", floats, ["batch", sum(widths)]),
    ]
    return helper.make_graph(op.nodes, "charlm", inputs, outputs, op.constants)


def _layer(op: Builder, cell: str, weights: Tensors, vectors: str, state: list[str]) -> tuple[str, list[str]]:
    """Outputs [T, B, H] and the last state's parts [B, H]. The operators have a further axis, for the direction."""
    hidden = weights["hidden_weight"].shape[1]
    input_weight, hidden_weight, bias = (
        _stacked(cell, name, weights[name]) for name in ("input_weight", "hidden_weight", "bias")
    )
    hidden_bias, attributes, peephole = np.zeros_like(bias), {}, []
    if "candidate_bias" in weights:
        hidden_bias[0, -hidden:], attributes = weights["candidate_bias"], {"linear_before_reset": 1}
    if "peephole" in weights:
        peephole = [weights["peephole"][[0, 2, 1]].reshape(1, -1)]
    first = [op("Unsqueeze", part, [0]) for part in state]
    inputs = [vectors, input_weight, hidden_weight, np.hstack([bias, hidden_bias]), "", *first, *peephole]
    outputs, *last = op.node(_OPERATORS[cell][0], inputs, 1 + len(state), hidden_size=hidden, **attributes)
    return op("Squeeze", outputs, [1]), [op("Squeeze", part, [0]) for part in last]


def _stacked(cell: str, name: str, weight: Floats) -> NDArray[np.float32]:
    """One weight, with its gates as the cell's operator wants them."""
    gates: Mapping[str, Floats] = dict(zip(CELLS[cell].gates, np.split(weight, len(CELLS[cell].gates)), strict=True))
    if cell in ("gru-original", "gru-simple"):
        # ONNX's z keeps the old state, and 1 - sigmoid(x) is sigmoid(-x).
        gates = {**gates, "z": -gates["z"]}
    if cell == "gru-simple":
        # A reset gate with no weights stays at one half, which doubling undoes.
        gates = {**gates, "r": np.zeros_like(gates["z"]), "n": gates["n"] * (2 if name == "hidden_weight" else 1)}
    return np.concatenate([gates[gate] for gate in _OPERATORS[cell][1]])[None]
