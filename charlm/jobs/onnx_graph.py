"""`charlm.network` as a graph of standard ONNX operators."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from charlm.architecture import Architecture
from charlm.cells import CELLS
from charlm.cells.reference import LAYER_NORM_EPSILON, Floats
from charlm.network import Tensors
from charlm.ngrams import HASH_MODULUS, HASH_MULTIPLIER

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


class _Builder:
    """Collects nodes. An input is the name of an earlier value, or else a constant."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, operator: str, inputs: list[Any], outputs: int | list[str], **attributes: Any) -> list[str]:
        if isinstance(outputs, int):
            outputs = [f"{operator}_{len(self.nodes)}_{index}" for index in range(outputs)]
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.node(operator, list(inputs), 1, **attributes)[0]


def build_graph(architecture: Architecture, tensors: Tensors) -> GraphProto:
    """A row of the state holds each layer's parts, then the n-grams' last ids, which float32 holds exactly.

    EOS is 0, so the start state is all zeros. Between the first node and the last, values are time-major.
    """
    op, cell = _Builder(), CELLS[architecture.cell]
    context = max(architecture.ngram_orders, default=1) - 1
    widths = [architecture.hidden] * (architecture.layers * cell.state_parts) + [context] * bool(context)
    parts = op.node("Split", ["state", widths], len(widths), axis=1)

    ids, embedding = op("Transpose", "ids"), op.constant(tensors["embedding"])
    vectors = op("Gather", embedding, ids)
    if context:
        window = op("Concat", op("Transpose", op("Cast", parts[-1], to=TensorProto.INT64)), ids, axis=0)
        vectors = op("Sum", vectors, *_ngram_vectors(op, architecture, tensors, window))
        parts[-1] = op("Cast", op("Transpose", _steps(op, window, -context, None)), to=TensorProto.FLOAT)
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
    op.node("LogSoftmax", [op("Add", logits, tensors["output_bias"])], ["log_probs"], axis=-1)

    declare, floats = helper.make_tensor_value_info, TensorProto.FLOAT
    inputs = [declare("ids", TensorProto.INT64, ["batch", "time"]), declare("state", floats, ["batch", sum(widths)])]
    outputs = [
        declare("log_probs", floats, ["batch", "time", architecture.vocabulary]),
        declare("next_state", floats, ["batch", sum(widths)]),
    ]
    return helper.make_graph(op.nodes, "charlm", inputs, outputs, op.constants)


def _steps(op: _Builder, values: str, start: int, stop: int | None) -> str:
    return op("Slice", values, [start], [stop or np.iinfo(np.int64).max], [0])


def _ngram_vectors(op: _Builder, architecture: Architecture, tensors: Tensors, window: str) -> list[str]:
    """What `NgramIndex.rows` finds, for each order. `window` starts max(orders) - 1 steps early."""
    keys, slots, context = tensors["ngram_keys"], architecture.ngram_slots, architecture.ngram_orders[-1] - 1
    row_at = np.zeros(slots, np.int32)
    row_at[keys[1:] % slots] = np.arange(1, len(keys))
    row_table, key_table, vector_table = map(op.constant, (row_at, keys, tensors["ngram_vectors"]))
    key, open_ended, found = op.constant(0), op.constant(1), []
    for back in range(context + 1):
        tokens = op("Mul", _steps(op, window, context - back, -back), open_ended)
        open_ended = op("Sign", tokens)
        key = op("Mod", op("Mul", op("Add", op("Add", key, tokens), 1), HASH_MULTIPLIER), HASH_MODULUS)
        if back + 1 in architecture.ngram_orders:
            rows = op("Gather", row_table, op("Mod", key, slots))
            rows = op("Where", op("Equal", op("Gather", key_table, rows), key), rows, np.int32(0))
            found.append(op("Gather", vector_table, rows))
    return found


def _layer(op: _Builder, cell: str, weights: Tensors, vectors: str, state: list[str]) -> tuple[str, list[str]]:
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
