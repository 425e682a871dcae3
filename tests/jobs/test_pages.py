"""The pages of `inspect`, `export` and `serve`, in Chromium and Firefox."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from browsers import browser, tab  # noqa: F401
from random_models import random_model

from charlm.jobs.inspecting import holding_spans, page
from charlm.kinds.inspection import Inspection
from charlm.layers import CELLS
from charlm.layers.tracing import trace_layer

# ruff: noqa: F811

MARKUP = "</script><img src=x><!--"
OPACITY = "Number(getComputedStyle(each).backgroundColor.match(/[.\\d]+/g)[3] ?? 1)"


def two_token_inspection(**fields):
    weights = {name: np.ones(shape, np.float32) for name, shape in CELLS["gru"].weight_shapes(1, 2).items()}
    layers = [trace_layer("gru", weights, np.ones((2, 1), np.float32), name="layer 1")]
    return Inspection(tokens=["good", "film"], layers=layers, **fields)


def open_inspection(tab, inspection):
    Path("page.html").write_text(page(inspection, MARKUP, "gru"), encoding="utf-8")
    tab.open("page.html")


def test_inspect_ranks_the_surprises_and_the_keyboard_reaches_each_token(cli, tab):
    text = f"가나 ab{MARKUP}c"
    (model := random_model("lstm")).save("model.safetensors")
    cli("inspect", text, "-m", "model.safetensors", "-o", "page.html")
    inspection = model.inspect(text)
    tab.open("page.html")
    assert tab.each("#surprise .token") == list(text)

    tab.press("TAB", "ARROW_RIGHT", "ARROW_RIGHT", "ARROW_RIGHT")
    assert tab.focused().accessible_name.startswith(f"a: {inspection.surprise[3]:.1f} bits")
    assert f"{max(inspection.alternatives[3].values()):.1%}" in tab.text("#tip")

    worst = int(inspection.surprise.argmax())
    assert np.sort(inspection.surprise)[-2] > 10
    assert tab.each("#surprise .ranking b") == [f"{bits:.1f} bits" for bits in np.sort(inspection.surprise)[:-6:-1]]
    shades = tab.each("#surprise .token", OPACITY)
    most = float(tab.each("#surprise .legend span")[-1].split()[0])
    np.testing.assert_allclose(shades, np.sqrt(inspection.surprise / most), atol=0.01)
    tab.press("TAB", "ENTER")
    assert tab.each("#surprise .token", "each === document.activeElement").index(True) == worst


def test_inspect_shows_any_gate_and_keeps_it_across_units_and_back(tab):
    inspection = random_model("lstm").inspect("abc가 cab가a" * 3)
    open_inspection(tab, inspection)
    assert tab.text("h1") == MARKUP

    def assert_shown(layer, unit):
        assert tab.each("#controls .field", "each.value") == [f"layer {layer + 1}", "f", str(unit)]
        assert tab.each("#values .legend span") == ["0: closed", "0.5", "1: open"]
        expected = inspection.layers[layer].gates["f"][:, unit]
        np.testing.assert_allclose(tab.each("#values .token", OPACITY), expected, atol=0.01)

    for control, value in {"#layer": "layer 2", "#signal": "f", "#unit": "3"}.items():
        tab.set(control, value)
    assert_shown(1, 3)
    tab.leave_and_go_back()
    assert_shown(1, 3)
    tab.driver.refresh()
    assert_shown(1, 3)

    for wrong in ("5", "-1", "1.5", ""):
        tab.set("#unit", wrong)
        assert (tab.text("#problem"), tab.each("#values .token")) == ("Choose a unit from 0 to 4.", [])

    spans = np.array([holding_spans(layer.memory) for layer in inspection.layers])
    tab.find("#holders button").click()
    assert_shown(*np.unravel_index(spans.argmax(), spans.shape))
    assert tab.each("#values", "each.getBoundingClientRect().bottom <= innerHeight + 1") == [True]


def test_inspect_draws_labels_word_weights_and_tags(tab):
    weights = np.array([2, -1], np.float32)
    inspection = two_token_inspection(label="<b>", rival="no", probs={"no": 0.25, "<b>": 0.75}, weights=weights)
    open_inspection(tab, inspection)
    assert tab.each("#decision .bar > *") == ["<b>", "75.0%", "no", "25.0%"]
    assert tab.each("#weights .ranking :is(h3, b, mark)") == ["For <b>", "+2.00", "good", "For no", "−1.00", "film"]

    open_inspection(tab, replace(inspection, rival=None, tags=["ADJ", "<i>"]))
    assert tab.each("#weights h3") == ["For <b>", "Against <b>"]
    assert tab.each("#tags small") == ["ADJ", "<i>"]


def test_inspect_keeps_the_attention_headings_in_view(tab):
    attention = np.linspace([0.9, 0.1], [0.3, 0.7], 60, dtype=np.float32)
    fields = {"source": "<good> film", "output": "x" * 59, "output_tokens": [*"x" * 59, "<EOS>"]}
    open_inspection(tab, two_token_inspection(attention=attention, **fields))
    assert tab.each("dd") == [fields["source"], fields["output"]]
    tab.press("TAB", "END")
    assert tab.focused().accessible_name == "<EOS> from film: 70.0%"
    tab.press("ARROW_UP", "ARROW_LEFT")
    assert tab.focused().accessible_name == f"x from good: {attention[58, 0]:.1%}"
    assert tab.each(".grid", "each.scrollTop")[0] > 500
    box, heading, *_ = tab.each(".grid, th", "each.getBoundingClientRect().top")
    assert heading == pytest.approx(box, abs=2)
