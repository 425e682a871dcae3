"""The page that `charlm inspect` writes. page.html draws it from the data that is gathered here."""

import base64
from typing import Any

import numpy as np

from charlm.arrays import Floats
from charlm.jobs.outputs import filled_page, script_value
from charlm.kinds.inspection import Inspection
from charlm.layers.tracing import LayerTrace

_LISTED_UNITS = 8
_LEAST_SWING = 0.25  # a unit that moves less than this over the whole text holds nothing
_LARGEST_SHORT = 2**15 - 1


def page(inspection: Inspection, model_name: str, cell: str) -> str:
    data = {
        "model": model_name,
        "cell": cell,
        "tokens": inspection.tokens,
        "layers": [_layer(layer) for layer in inspection.layers],
        "holders": longest_holders(inspection.layers),
        "surprise": _rounded(inspection.surprise),
        "alternatives": [list(each.items()) for each in inspection.alternatives or []],
        "label": inspection.label,
        "probs": list((inspection.probs or {}).items()),
        "weights": _rounded(inspection.weights),
        "tags": inspection.tags,
        "outputTokens": inspection.output_tokens,
        "attention": _rounded(inspection.attention),
    }
    return filled_page(__name__, "page.html", f"const DATA = {script_value(data)};")


def holding_spans(values: Floats) -> Floats:
    """For each unit of `values` [tokens, units], about how many tokens it keeps a value before it takes another.

    A unit that jumps between two values every n tokens gets n. One that only flickers, or only drifts, gets little.
    """
    moving = np.ptp(values, axis=0) >= _LEAST_SWING
    scaled = values[:, moving] / np.ptp(values[:, moving], axis=0)
    moves = np.abs(np.diff(scaled, axis=0))
    swings = moves.sum(axis=0)
    abruptness = np.sqrt((moves**2).sum(axis=0) / swings)  # 1 when each swing takes one token
    spans = np.zeros(values.shape[1], np.float32)
    spans[moving] = 4 * scaled.var(axis=0) * len(values) / swings * abruptness
    return spans


def longest_holders(layers: list[LayerTrace]) -> list[dict[str, Any]]:
    """The units that hold their value longest, over all layers. An LSTM holds it in its memory."""
    holders = []
    for index, layer in enumerate(layers):
        signal, values = ("h", layer.state) if layer.memory is None else ("c", layer.memory)
        spans = holding_spans(values).tolist()
        holders += [(span, index, signal, unit) for unit, span in enumerate(spans) if span]
    holders.sort(reverse=True)
    return [dict(zip(("span", "layer", "signal", "unit"), each, strict=True)) for each in holders[:_LISTED_UNITS]]


def _layer(layer: LayerTrace) -> dict[str, Any]:
    signals = {"h": layer.state, "c": layer.memory, **layer.gates}
    packed = {letter: _packed(values) for letter, values in signals.items() if values is not None}
    return {"name": layer.name, "units": layer.state.shape[1], "signals": packed}


def _packed(values: Floats) -> dict[str, Any]:
    """As 16-bit integers, which are a tenth of the size of JSON's numbers."""
    scale = max(1.0, float(np.abs(values).max())) / _LARGEST_SHORT
    shorts = np.round(values / scale).astype("<i2")
    return {"scale": scale, "shorts": base64.b64encode(shorts.tobytes()).decode()}


def _rounded(values: Floats | None) -> Any:
    return None if values is None else values.astype(np.float64).round(4).tolist()
