"""A language model as a graph of standard ONNX operators."""

import json
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, TensorProto, checker, helper

from charlm.arrays import Floats, Tensors
from charlm.errors import CharlmError
from charlm.jobs.exporting.onnx_builder import Builder
from charlm.jobs.exporting.onnx_old_tables import looked_up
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
    added += 2 * architecture.recall_entries
    if 4 * (architecture.parameters + added) > 0.9 * checker.MAXIMUM_PROTOBUF:
        raise CharlmError("This model would be near or over ONNX's limit of 2 GiB for one file. Train a smaller one.")
    model = helper.make_model_gen_version(
        build_graph(architecture, parts.tensors),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="charlm",
        producer_version=__version__,
    )
    tokenizer = parts.tokenizer
    metadata = {
        "tokenizer": tokenizers.to_json(tokenizer),
        "vocabulary": [tokenizer.label(token) for token in range(tokenizer.size)],
        "corpus": {"unit": parts.corpus.unit, "carry": parts.corpus.carry},
    }
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    data: bytes = model.SerializeToString()
    return data


def build_graph(architecture: Architecture, tensors: Tensors) -> GraphProto:
    """A row of the state holds each layer's parts, then the last ids read, which float32 holds exactly.

    EOS is 0, so the start state is all zeros. Between the first node and the last, values are time-major.
    """
    op, cell = Builder(), CELLS[architecture.cell]
    context = architecture.context
    widths = [architecture.hidden] * (architecture.layers * cell.state_parts) + [context] * bool(context)
    parts = op.node("Split", ["state", widths], len(widths), axis=1)

    ids, embedding = op("Transpose", "ids"), op.constant(tensors["embedding"])
    vectors, window = op("Gather", embedding, ids), ids
    boosts: list[str] = []
    if context:
        window = op("Concat", op("Transpose", op("Cast", parts[-1], to=TensorProto.INT64)), ids, axis=0)
        parts[-1] = op("Cast", op("Transpose", op.steps(window, -context, None)), to=TensorProto.FLOAT)
    if architecture.ngram_orders or architecture.recall_orders:
        added, boosts = looked_up(op, architecture, tensors, window)
        vectors = op("Sum", vectors, *added)
    for index in range(architecture.layers):
        weights = {name: tensors[f"layers.{index}.{name}"] for name in architecture.layer_shapes(index)}
        own = slice(index * cell.state_parts, (index + 1) * cell.state_parts)
        vectors, parts[own] = _layer(op, cell.name, weights, vectors, parts[own])
    op.node("Concat", list(parts), ["next_state"], axis=1)

    vectors = op("Transpose", vectors, perm=[1, 0, 2])
    vectors = op("LayerNormalization", vectors, np.ones(architecture.hidden, np.float32), epsilon=LAYER_NORM_EPSILON)
    if architecture.tied:
        vectors = op("Add", op("MatMul", vectors, tensors["projection_weight"].T), tensors["projection_bias"])
    logits = op("MatMul", vectors, op("Transpose", embedding) if architecture.tied else tensors["output_weight"].T)
    op.node("LogSoftmax", [op("Sum", logits, tensors["output_bias"], *boosts)], ["log_probs"], axis=-1)

    declare, floats = helper.make_tensor_value_info, TensorProto.FLOAT
    inputs = [declare("ids", TensorProto.INT64, ["batch", "time"]), declare("state", floats, ["batch", sum(widths)])]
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
