"""`counts.reference.tally` as standard ONNX operators. Tallies are dense here, over the whole vocabulary."""

from typing import Any, NamedTuple

import numpy as np

from charlm.arrays import Floats
from charlm.jobs.exporting.onnx_builder import Builder
from charlm.layers.counts import reference
from charlm.layers.counts.index import Index
from charlm.layers.counts.reference import LONGEST, MATCH_LIMIT, MIXED_TALLIES, RECENT_LONGEST, TALLIES, Settings
from charlm.layers.inputs import InputShape
from charlm.text.tokenizers import EOS


class _Matches(NamedTuple):
    """Values [contexts, places looked at]. `found` is 1 or 0, and a match that is not found has length 0."""

    tokens: str
    lengths: str
    found: str


class Tally(NamedTuple):
    by_token: str  # [N, V]
    scale: str  # [N, 1]: what turns those into shares


def contexts(op: Builder, shape: InputShape, window: str, known: str) -> tuple[str, str]:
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


def tally(op: Builder, index: Index, embedding: Floats, earlier: str, reach: str) -> tuple[list[Tally], str]:
    """The five tallies and the mixed vectors [N, columns], for what `contexts` gave."""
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
        by_gap = (np.exp(-rate * settings.sharpness) ** np.arange(MATCH_LIMIT + 1)).astype(np.float32)
        return summed(matches, op("Gather", by_gap, op("Sub", longest, matches.lengths)))

    def half_log(values: str) -> str:
        return op("Div", op("Log", op("Add", values, one)), np.float32(2))

    *corpus_rates, recent_rate = reference.FADING_RATES
    by_age = reference.HALF_AGE / (reference.HALF_AGE + np.arange(max(settings.recent, 1), dtype=np.float32))
    counts = [faded(corpus, longest, rate) for rate in corpus_rates]
    counts += [faded(recent, recent_longest, recent_rate), summed(recent, by_age)]
    totals = [op("ReduceSum", each, [1]) for each in counts]
    scales = [op("Reciprocal", op("Add", total, np.float32(reference.SHARE_PRIOR))) for total in totals]

    vectors = op.constant(embedding[:, : settings.mixed_width])
    classes = op.constant(np.eye(reference.LENGTH_CLASSES, dtype=np.float32)[reference.LENGTH_CLASS])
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
    return list(map(Tally, counts, scales)), op("Concat", *columns, axis=1)


def boosted(op: Builder, logits: str, gains: str, tallies: list[Tally]) -> str:
    """`logits` [N, V], plus each token's features times `gains` [N, FEATURES]."""
    columns = op.node("Split", [gains], reference.FEATURES, axis=1)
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
    return _Matches(op.integers(op("Gather", text, places)), op("Mul", shared, found), found)


def _recent_matches(op: Builder, settings: Settings, earlier: str, reach: str) -> _Matches:
    room = op("Sub", op("Min", reach, settings.recent), np.arange(1, settings.recent + 1))
    lengths, matching = op.constant(0), op.constant(True)
    for back in range(MATCH_LIMIT):
        theirs = op.part(earlier, back + 1, back + 1 + settings.recent, axis=1)
        matching = op("And", matching, op("Equal", theirs, op.part(earlier, back, back + 1, axis=1)))
        lengths = op("Add", lengths, op.integers(matching))
    lengths = op("Min", lengths, room)
    found = op.integers(op("And", op("Greater", room, 0), op("GreaterOrEqual", lengths, settings.recent_least)))
    found = op("Mul", found, op.integers(op("LessOrEqual", op("CumSum", found, 1), reference.MOST_RECENT)))
    return _Matches(op.part(earlier, 0, settings.recent, axis=1), op("Mul", lengths, found), found)
