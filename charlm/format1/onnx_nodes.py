"""The two tables' lookups, as standard ONNX operators."""

from typing import Any, Protocol

import numpy as np

from charlm.arrays import Tensors
from charlm.format1.tables import GRADES, HASH_MODULUS, HASH_MULTIPLIER, HITS, KEYS_PER_TAG, TableShape, clue_rows


class _Builder(Protocol):
    """What is needed here of the exporter's `Builder`."""

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str: ...
    def constant(self, value: Any) -> str: ...
    def part(self, values: str, start: int, stop: int | None, axis: int = 0) -> str: ...
    def integers(self, values: str) -> str: ...


def looked_up(op: _Builder, shape: TableShape, tensors: Tensors, window: str, lead: int) -> tuple[list[str], list[str]]:
    """What to add to the inputs [B, T, E], and to the logits [B, T, V]. `window` starts `lead` steps early."""
    keys, open_ended = [op.constant(0)], op.constant(1)
    for back in range(shape.lookback + 1):
        tokens = op("Mul", op.part(window, lead - back, -back, axis=1), open_ended)
        open_ended = op("Sign", tokens)
        keys.append(op("Mod", op("Mul", op("Add", op("Add", keys[-1], tokens), 1), HASH_MULTIPLIER), HASH_MODULUS))
    vectors = _ngram_vectors(op, shape, tensors, keys) if shape.ngram_orders else []
    if not shape.recall_orders:
        return vectors, []

    rows, guess = _clues(op, tensors["recall_entries"], [keys[order] for order in shape.recall_orders])
    table = op.constant(tensors["recall_vectors"])
    vectors.append(op("ReduceSum", op("Gather", table, rows), [0], keepdims=0))
    vectors.append(op("Gather", table, op("Add", guess, clue_rows(shape.recall_orders))))
    boost = op("ReduceSum", op("Gather", tensors["recall_bias"], rows), [0], keepdims=0)
    guess, boost = (op("Unsqueeze", each, [2]) for each in (guess, boost))
    return vectors, [op("Where", op("Equal", guess, np.arange(shape.vocabulary)), boost, np.float32(0))]


def _ngram_vectors(op: _Builder, shape: TableShape, tensors: Tensors, keys: list[str]) -> list[str]:
    """What `Tables.ngram_rows` finds, for each order."""
    known, slots = tensors["ngram_keys"], shape.ngram_slots
    row_at = np.zeros(slots, np.int32)
    row_at[known[1:] % slots] = np.arange(1, len(known))
    row_table, key_table, vector_table = map(op.constant, (row_at, known, tensors["ngram_vectors"]))
    found = []
    for order in shape.ngram_orders:
        rows = op("Gather", row_table, op("Mod", keys[order], slots))
        rows = op("Where", op("Equal", op("Gather", key_table, rows), keys[order]), rows, np.int32(0))
        found.append(op("Gather", vector_table, rows))
    return found


def _clues(op: _Builder, entries: np.ndarray, keys: list[str]) -> tuple[str, str]:
    """`Tables.hits`, by an unrolled binary search, and then `clues_of`."""
    stacked = op("Concat", *(op("Unsqueeze", key, [0]) for key in keys), axis=0)
    tags, table = op("Mul", op("Div", stacked, KEYS_PER_TAG), HITS), op.constant(entries)
    first, span = op.constant(0), len(entries)
    while span > 1:
        below = op("Less", op("Gather", table, op("Add", first, span // 2 - 1)), tags)
        first, span = op("Add", first, op("Mul", op.integers(below), span // 2)), span - span // 2
    hits = op("Sub", op("Gather", table, first), tags)
    hits = op("Where", op("Less", hits, HITS - 1), hits, 0)

    tokens, grades, guess = op("Div", hits, GRADES), op("Mod", hits, GRADES), op.constant(0)
    for index in range(len(keys)):
        guess = op("Where", op("Greater", op("Gather", grades, index), 0), op("Gather", tokens, index), guess)
    agrees = op.integers(op("Equal", tokens, guess))
    orders = 2 * np.arange(len(keys)).reshape(-1, 1, 1)
    return op("Add", op("Mul", op("Add", agrees, orders), GRADES), grades), guess
