"""A language model as a graph of standard ONNX operators."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, TensorProto, checker, helper, numpy_helper

from charlm.arrays import Floats, Tensors
from charlm.errors import CharlmError
from charlm.kinds.language.config import Architecture, StoredLanguageModel
from charlm.layers import CELLS, counts_reference
from charlm.layers.counts_reference import LONGEST, MATCH_LIMIT, MIXED_TALLIES, RECENT_LONGEST, TALLIES, Settings
from charlm.layers.index import Index
from charlm.layers.inputs import InputShape
from charlm.layers.reference import LAYER_NORM_EPSILON
from charlm.text import tokenizers
from charlm.text.tokenizers import EOS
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


class Builder:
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

    def part(self, values: str, start: int, stop: int | None, axis: int = 0) -> str:
        return self("Slice", values, [start], [stop or np.iinfo(np.int64).max], [axis])

    def floats(self, values: str) -> str:
        return self("Cast", values, to=TensorProto.FLOAT)

    def integers(self, values: str) -> str:
        return self("Cast", values, to=TensorProto.INT64)


def onnx_file(stored: StoredLanguageModel) -> bytes:
    # The size is estimated first, because Protobuf fails on a message over its limit. gru-simple gains a third gate.
    architecture = stored.architecture
    added = architecture.old_tables.ngram_slots if architecture.old_tables else 0
    added += architecture.recurrent_parameters // 2 * (architecture.cell == "gru-simple")
    added += architecture.vocabulary * architecture.mixed_width
    if sum(tensor.nbytes for tensor in stored.tensors.values()) + 4 * added > 0.9 * checker.MAXIMUM_PROTOBUF:
        raise CharlmError(
            "This model would be near or over ONNX's limit of 2 GiB for one file. "
            "Train a smaller one, or leave out --with-corpus."
        )
    model = helper.make_model_gen_version(
        build_graph(architecture, stored.tensors),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="charlm",
        producer_version=__version__,
    )
    tokenizer = stored.tokenizer
    metadata: dict[str, object] = {
        "tokenizer": tokenizers.to_json(tokenizer),
        "vocabulary": [tokenizer.label(token) for token in range(tokenizer.size)],
        "corpus": {"unit": stored.corpus.unit, "carry": stored.corpus.carry},
    }
    if stored.corpus.unwrap:
        metadata["unwrap"] = True
    if stored.corpus.strip:
        metadata["strip"] = stored.corpus.strip
    if stored.labels:
        metadata["labels"] = [{"name": name, "sequences": count} for name, count in stored.labels.items()]
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    data: bytes = model.SerializeToString()
    return data


def build_graph(architecture: Architecture, tensors: Tensors) -> GraphProto:
    """A row of the state holds each layer's parts, the last ids read and, for the counts, how many of those there are.

    float32 holds such numbers exactly. EOS is 0, so the start state is all zeros.
    """
    op, cell, old_tables = Builder(), CELLS[architecture.cell], architecture.old_tables
    context = old_tables.lookback if old_tables and not architecture.has_counts else architecture.context
    widths = [architecture.hidden] * (architecture.layers * cell.state_parts)
    widths += [context] * bool(context) + [1] * architecture.has_counts
    parts = op.node("Split", ["state", widths], len(widths), axis=1)
    recurrent = architecture.layers * cell.state_parts

    def by_step(values: str) -> str:
        """From [B * T, any] to [B, T, any]."""
        return op("Reshape", values, op("Concat", op("Shape", "ids"), [-1], axis=0))

    def linear(name: str, values: str) -> str:
        # ONNX Runtime's quantizer cannot read an optional input that is given as an empty name.
        bias = [tensors[f"{name}_bias"]] if f"{name}_bias" in tensors else []
        return op("Gemm", values, tensors[f"{name}_weight"], *bias, transB=1)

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
        earlier, reach = _contexts(op, architecture, window, known)
        tallies, mixed = _tally(op, index, tensors["embedding"], earlier, reach)
        vectors = op("Add", vectors, by_step(linear("count", mixed)))
    if old_tables:
        from charlm.format1.onnx_nodes import looked_up

        added, old_boosts = looked_up(op, old_tables, tensors, window, context)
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
        logits = _boosted(op, logits, linear("gain", hidden), tallies)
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


class _Matches(NamedTuple):
    """Values [contexts, places looked at]. `found` is 1 or 0, and a match that is not found has length 0."""

    tokens: str
    lengths: str
    found: str
    on_new_branch: str | None = None  # `found`, less those that Kneser-Ney counting leaves out


class _Tally(NamedTuple):
    by_token: str  # [N, V]
    scale: str  # [N, 1]: what turns those into shares


def _contexts(op: Builder, shape: InputShape, window: str, known: str) -> tuple[str, str]:
    """For the N steps, row by row: the tokens read, latest first, and how many of them count [N, 1].

    `window` [B, context + T] holds the state's ids, of which `known` [B, 1] were really read, then the new ones.
    """
    width = shape.recent + MATCH_LIMIT
    steps = op("Range", shape.context, op("Gather", op("Shape", window), 1), 1)
    places = op("Max", op("Sub", op("Unsqueeze", steps, [1]), np.arange(width)), 0)
    earlier = op("Reshape", op("Gather", window, places, axis=1), [-1, width])
    reach = op("Reshape", op("Add", known, op("Sub", steps, shape.context - 1)), [-1, 1])
    if shape.carried:
        return earlier, reach
    openings = op("Where", op("Equal", earlier, EOS), np.arange(1, width + 1), width)
    return earlier, op("Min", reach, op("ReduceMin", openings, axes=[1]))


def _tally(op: Builder, index: Index, embedding: Floats, earlier: str, reach: str) -> tuple[list[_Tally], str]:
    """`counts_reference.tally`, dense over the vocabulary: the five tallies and the mixed vectors [N, columns]."""
    settings, one = index.settings, np.float32(1)
    context_lengths = op("Min", reach, MATCH_LIMIT)
    corpus = recent = _Matches(*[op("Mul", reach, 0)] * 3)
    if len(index.order) and settings.neighbours:
        corpus = _corpus_matches(op, index, op.part(earlier, 0, MATCH_LIMIT, axis=1), context_lengths)
    if settings.recent:
        recent = _recent_matches(op, settings, earlier, reach)
    longest, recent_longest = (op("ReduceMax", each.lengths, axes=[1]) for each in (corpus, recent))
    missing = op("Mul", op("Sub", 1, corpus.found), longest)
    shortest = op("ReduceMin", op("Add", corpus.lengths, missing), axes=[1])

    zeros = op("Mul", op.floats(reach), np.zeros(len(embedding), np.float32))

    def summed(matches: _Matches, weights: Any) -> str:
        found = op("Mul", op.floats(matches.found), weights)
        return op("ScatterElements", zeros, matches.tokens, found, axis=1, reduction="add")

    def faded(matches: _Matches, longest: str, rate: float) -> str:
        by_gap = (np.exp(-rate) ** np.arange(MATCH_LIMIT + 1)).astype(np.float32)
        return summed(matches, op("Gather", by_gap, op("Sub", longest, matches.lengths)))

    def half_log(values: str) -> str:
        return op("Div", op("Log", op("Add", values, one)), np.float32(2))

    *corpus_rates, recent_rate = settings.fading_rates
    by_age = counts_reference.HALF_AGE / (
        counts_reference.HALF_AGE + np.arange(max(settings.recent, 1), dtype=np.float32)
    )
    close = corpus._replace(found=corpus.on_new_branch or corpus.found)
    counts = [faded(each, longest, rate) for each, rate in zip((corpus, close, corpus), corpus_rates, strict=True)]
    counts += [faded(recent, recent_longest, recent_rate), summed(recent, by_age)]
    totals = [op("ReduceSum", each, [1]) for each in counts]
    scales = [op("Reciprocal", op("Add", total, np.float32(counts_reference.SHARE_PRIOR))) for total in totals]

    vectors = op.constant(embedding[:, : settings.mixed_width])
    classes = op.constant(np.eye(counts_reference.LENGTH_CLASSES, dtype=np.float32)[counts_reference.LENGTH_CLASS])
    columns = [
        *(
            op("Mul", op("MatMul", counts[kind], vectors), scales[kind])
            for kind in MIXED_TALLIES
            if settings.mixed_width
        ),
        *(op("Flatten", op("Gather", classes, length)) for length in (longest, shortest, recent_longest)),
        half_log(totals[LONGEST]),
        half_log(op("ReduceSum", op("Sign", summed(corpus, one)), [1])),
        half_log(totals[RECENT_LONGEST]),
        *(op("Mul", op("ReduceMax", counts[kind], axes=[1]), scales[kind]) for kind in MIXED_TALLIES),
        op.floats(op("Equal", longest, context_lengths)),
    ]
    return list(map(_Tally, counts, scales)), op("Concat", *columns, axis=1)


def _boosted(op: Builder, logits: str, gains: str, tallies: list[_Tally]) -> str:
    """`logits` [N, V], plus each token's features times `gains` [N, FEATURES]."""
    columns = op.node("Split", [gains], counts_reference.FEATURES, axis=1)
    for (counts, scale), log_gain, share_gain in zip(tallies, columns[:TALLIES], columns[TALLIES:], strict=True):
        logs = op("Log", op("Add", op("Mul", counts, np.float32(4)), np.float32(1)))
        logits = op("Sum", logits, op("Mul", logs, log_gain), op("Mul", counts, op("Mul", scale, share_gain)))
    return logits


def _corpus_matches(op: Builder, index: Index, latest: str, lengths: str) -> _Matches:
    text, order, wanted = op.constant(index.text), op.constant(index.order), index.settings.neighbours
    ours, backs = op("Unsqueeze", latest, [1]), op.constant(np.arange(1, MATCH_LIMIT + 1))

    def compared(rows: str) -> tuple[str, str, str]:
        """The rows' places, how much of the context each shares, and whether it is smaller where it first differs."""
        places = op.integers(op("Gather", order, op("Clip", rows, 0, len(index.order) - 1)))
        theirs = op.integers(op("Gather", text, op("Sub", op("Unsqueeze", places, [2]), backs)))
        differing = op("Where", op("Equal", theirs, ours), MATCH_LIMIT, np.arange(MATCH_LIMIT))
        shared = op("Min", op("ReduceMin", differing, axes=[2], keepdims=0), lengths)
        at_first = op("Unsqueeze", op("Min", shared, MATCH_LIMIT - 1), [2])
        gap = op("Squeeze", op("GatherElements", op("Sub", theirs, ours), at_first, axis=2), [2])
        return places, shared, op.integers(op("Less", gap, 0))

    # Two binary searches side by side: for the first row that matches in full, and for the row after the last.
    bounds, span = op("Mul", lengths, [0, 0]), len(index.order) + 1
    while half := span // 2:
        _, shared, smaller = compared(op("Add", bounds, half - 1))
        bounds = op("Add", bounds, op("Mul", op("Where", op("Equal", shared, lengths), [0, 1], smaller), half))
        span -= half
    first, end = op.node("Split", [bounds], 2, axis=1)
    full = op("Sub", end, first)
    spread = op("Max", full, wanted)
    start = op("Sub", first, op("Div", op("Add", op("Sub", spread, full), 1), 2))
    rows = op("Add", start, op("Div", op("Mul", spread, np.arange(wanted)), wanted))
    found = op.integers(op("And", op("GreaterOrEqual", rows, 0), op("Less", rows, len(index.order))))
    places, shared, _ = compared(rows)
    matches = _Matches(op.integers(op("Gather", text, places)), op("Mul", shared, found), found)
    if not index.settings.kneser_ney:
        return matches
    # One number for each follower and branch. A whole match, or a missing one, gets a negative number of its own.
    parting = op.integers(op("Gather", text, op("Sub", op("Sub", places, shared), 1)))
    branches = op("Add", op("Mul", op("Add", op("Mul", parting, 2**24), matches.tokens), MATCH_LIMIT), shared)
    branches = op("Where", op("Less", shared, op("Mul", lengths, found)), branches, -1 - np.arange(wanted))
    same = op("Cast", op("Equal", op("Unsqueeze", branches, [2]), op("Unsqueeze", branches, [1])), to=TensorProto.UINT8)
    is_first = op("Equal", op("ArgMax", same, axis=2, keepdims=0), np.arange(wanted))
    return matches._replace(on_new_branch=op("Mul", found, op.integers(is_first)))


def _recent_matches(op: Builder, settings: Settings, earlier: str, reach: str) -> _Matches:
    room = op("Sub", op("Min", reach, settings.recent), np.arange(1, settings.recent + 1))
    lengths, matching = op.constant(0), op.constant(True)
    for back in range(MATCH_LIMIT):
        theirs = op.part(earlier, back + 1, back + 1 + settings.recent, axis=1)
        matching = op("And", matching, op("Equal", theirs, op.part(earlier, back, back + 1, axis=1)))
        lengths = op("Add", lengths, op.integers(matching))
    lengths = op("Min", lengths, room)
    found = op.integers(op("And", op("Greater", room, 0), op("GreaterOrEqual", lengths, settings.recent_least)))
    found = op("Mul", found, op.integers(op("LessOrEqual", op("CumSum", found, 1), counts_reference.MOST_RECENT)))
    return _Matches(op.part(earlier, 0, settings.recent, axis=1), op("Mul", lengths, found), found)
