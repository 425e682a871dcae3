"""The page that `charlm inspect` writes. page.js draws it from the data that is gathered here."""

import base64
from typing import Any

import numpy as np

from charlm.arrays import Floats
from charlm.jobs.outputs import web_page
from charlm.kinds.inspection import Inspection
from charlm.layers.tracing import LayerTrace

_LISTED_UNITS = 8
_LEAST_SWING = 0.25  # a unit that moves less than this over the whole text holds nothing
_ABRUPT_TOKENS = 3  # a unit that takes longer to go from one level to the other is drifting
_LARGEST_SHORT = 2**15 - 1


def page(inspection: Inspection, model_name: str, cell: str) -> str:
    data = {
        "tokens": inspection.tokens,
        "layers": [_layer(layer) for layer in inspection.layers],
        "holders": longest_holders(inspection.layers),
        "surprise": _rounded(inspection.surprise),
        "alternatives": [list(each.items()) for each in inspection.alternatives or []],
        "label": inspection.label,
        "rival": inspection.rival,
        "probs": list((inspection.probs or {}).items()),
        "weights": _rounded(inspection.weights),
        "tags": inspection.tags,
        "source": inspection.source,
        "output": inspection.output,
        "outputTokens": inspection.output_tokens,
        "attention": _rounded(inspection.attention),
    }
    about = f"Inside this {cell.upper()} as it reads the text"
    if inspection.surprise is not None and inspection.label is not None:
        about += f", given the label {inspection.label}"
    files = [f"inspecting/{name}" for name in ("page.html", "page.css", "heatmap.js", "page.js")]
    return web_page(model_name, f"{about}.", files, data)


def holding_spans(values: Floats) -> Floats:
    """For each unit of `values` [tokens, units], about how many tokens it keeps a value before it takes another.

    A unit that jumps between two levels every n tokens gets n. One that only flickers, or only drifts, gets little.
    """
    low, high = _two_levels(values)
    # Hysteresis: only a move from near one level to near the other is a switch, so noise makes none.
    margin = (high - low) / 4
    side = (values > high - margin).astype(np.int8) - (values < low + margin)
    steps = np.arange(len(values))[:, None]
    last_settled = np.maximum.accumulate(np.where(side != 0, steps, 0))
    held = np.take_along_axis(side, last_settled, axis=0)
    switched = held[1:] * held[:-1] < 0
    switches = switched.sum(axis=0)
    switch_tokens = (switched * (steps[1:] - last_settled[:-1])).sum(axis=0) / np.maximum(switches, 1)
    # The harmonic mean of the time at each level, so that a rare spike is not taken for a long hold.
    high_share = (held > 0).mean(axis=0)
    spans = 4 * high_share * (1 - high_share) * len(values) / (switches + 1)
    spans /= np.maximum(1, switch_tokens / _ABRUPT_TOKENS)
    return np.where(high - low >= _LEAST_SWING, spans, 0).astype(np.float32)


def _two_levels(values: Floats) -> tuple[Floats, Floats]:
    """Each unit's low and high level, by a few rounds of k-means with k = 2."""
    low = high = values.mean(axis=0)
    for _ in range(5):
        is_high = values > (low + high) / 2
        low, high = ((values * own).sum(axis=0) / np.maximum(own.sum(axis=0), 1) for own in (~is_high, is_high))
        high = np.where(is_high.any(axis=0) & ~is_high.all(axis=0), high, low)
    return low, high


def longest_holders(layers: list[LayerTrace]) -> list[dict[str, Any]]:
    """The units that hold their value longest, over all layers. An LSTM holds it in its memory."""
    holders = []
    for index, layer in enumerate(layers):
        signal, values = ("h", layer.state) if layer.memory is None else ("c", layer.memory)
        spans = holding_spans(values).tolist()
        holders += [(span, index, signal, unit) for unit, span in enumerate(spans) if span >= 1]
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
