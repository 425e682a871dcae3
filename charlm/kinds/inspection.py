"""What a model of any kind did as it read one text."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from charlm.arrays import Floats
from charlm.errors import CharlmError
from charlm.layers.tracing import LayerTrace

MOST_TOKENS = 2000


@dataclass(frozen=True, kw_only=True, eq=False)
class Inspection:
    """Each list and array has one row for each of `tokens`, but for `probs` and a translator's two."""

    tokens: list[str]
    layers: list[LayerTrace]
    # A language model: bits, and the likeliest tokens in each one's place, with their probabilities.
    surprise: Floats | None = None
    alternatives: list[dict[str, float]] | None = None
    label: str | None = None  # the one that a language model read under, or a classifier's decision
    # A classifier: each label's probability, and what each token added to the log odds of `label` against `rival`.
    probs: dict[str, float] | None = None
    rival: str | None = None  # the likeliest other label. A multi-label model has none, for each label stands alone.
    weights: Floats | None = None
    # A tagger.
    tags: list[str] | None = None
    # A translator: its source, its best output, and the attention [output tokens, tokens].
    source: str | None = None
    output: str | None = None
    output_tokens: list[str] | None = None
    attention: Floats | None = None

    def rows(self) -> Iterator[dict[str, Any]]:
        """What `charlm inspect --json` prints."""
        columns = {
            "surprise": None if self.surprise is None else self.surprise.tolist(),
            "alternatives": self.alternatives,
            "weight": None if self.weights is None else self.weights.tolist(),
            "tag": self.tags,
            "attention": None if self.attention is None else self.attention.T.tolist(),
        }
        for index, token in enumerate(self.tokens):
            own = {key: column[index] for key, column in columns.items() if column is not None}
            yield {"token": token, **own, "layers": [_layer_row(layer, index) for layer in self.layers]}


def check_length(tokens: int) -> None:
    """Refuse a text before it is traced, for a trace holds every gate of every unit at every token."""
    if not tokens:
        raise CharlmError("The text is empty, or only whitespace. Give some text to inspect.")
    if tokens > MOST_TOKENS:
        raise CharlmError(f"The text has {tokens:,} tokens, and inspect's limit is {MOST_TOKENS:,}. Shorten it.")


def _layer_row(layer: LayerTrace, index: int) -> dict[str, Any]:
    gates = {letter: values[index].tolist() for letter, values in layer.gates.items()}
    memory = {} if layer.memory is None else {"memory": layer.memory[index].tolist()}
    return {"name": layer.name, "state": layer.state[index].tolist(), **memory, "gates": gates}
