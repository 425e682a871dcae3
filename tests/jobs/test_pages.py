"""The pages of `inspect` and `export`, driven in headless Chromium."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import TINY
from random_models import random_model

import charlm
from charlm.jobs.inspecting import holding_spans, page
from charlm.kinds.inspection import Inspection
from charlm.layers import CELLS
from charlm.layers.tracing import trace_layer


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def opened(browser):
    """`opened(path)` is a page on a phone's screen. It must raise no error, and ask for no other file."""
    tab, errors, requests = browser.new_page(viewport={"width": 375, "height": 700}, offline=True), [], []
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("request", lambda request: requests.append(request.url))

    def open_page(path):
        requests.clear()
        tab.goto(Path(path).absolute().as_uri())
        return tab

    yield open_page
    assert not errors
    assert len(requests) == 1
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
    tab.close()


def test_the_page_shows_alternatives_and_any_gate_and_keeps_markup_as_text(cli, opened):
    text = "가나 ab</script><img src=x><!--c"
    (model := random_model("lstm")).save("model.safetensors")
    cli("inspect", text, "-m", "model.safetensors", "-o", "page.html")
    inspection, shown = model.inspect(text), opened("page.html")
    assert shown.locator("#surprise .token").all_text_contents() == list(text)

    shown.locator("#surprise .token").nth(3).hover()
    assert f"{inspection.surprise[3]:.1f} bits" in shown.text_content("#tip")
    assert f"{max(inspection.alternatives[3].values()):.1%}" in shown.text_content("#tip")

    shown.select_option("#layer", index=1)
    shown.select_option("#signal", "f")
    shown.fill("#unit", "3")
    colour = shown.locator("#values .token").nth(4).evaluate("token => token.style.backgroundColor")
    assert float(colour[:-1].split()[-1]) == pytest.approx(0.8 * inspection.layers[1].gates["f"][4, 3], abs=0.01)

    spans = np.array([holding_spans(layer.memory) for layer in inspection.layers])
    layer, unit = np.unravel_index(spans.argmax(), spans.shape)
    shown.locator("#holders button").first.click()
    chosen = [shown.input_value(each) for each in ("#layer", "#signal", "#unit")]
    assert chosen == [f"layer {layer + 1}", "c", str(unit)]


def test_the_page_draws_what_the_other_kinds_add(opened):
    weights = {name: np.ones(shape, np.float32) for name, shape in CELLS["gru"].weight_shapes(1, 2).items()}
    inspection = Inspection(
        tokens=["good", "film"],
        layers=[trace_layer("gru", weights, np.ones((2, 1), np.float32), name="layer 1")],
        label="<b>",
        probs={"no": 0.25, "<b>": 0.75},
        weights=np.array([2, -1], np.float32),
        tags=["ADJ", "NOUN"],
        output_tokens=["x", ""],
        attention=np.array([[0.9, 0.1], [0.3, 0.7]], np.float32),
    )
    Path("page.html").write_text(page(inspection, "model", "gru"), encoding="utf-8")
    shown = opened("page.html")
    assert shown.text_content("#probs") == "<b> 75.0%, no 25.0%"
    assert shown.locator("#decision .token").last.get_attribute("data-tip") == "film: -1.000"
    assert shown.locator("#tags small").all_text_contents() == ["ADJ", "NOUN"]
    assert shown.locator("#grid td").last.get_attribute("data-tip") == "<EOS> from film: 70.0%"


def test_an_exported_page_samples_by_its_controls_and_keeps_markup_as_text(opened):
    corpus = ["</script><b>a", "<!--가나다"]
    charlm.export(charlm.train(texts=corpus * 20, unit="line", steps=80, **TINY), "&amp;names.html")
    shown = opened("&amp;names.html")
    assert shown.text_content("h1") == "&amp;names"
    assert shown.locator("li").count() == 10

    shown.fill("#prompt", "</")
    shown.fill("#temperature", "0")
    shown.click("button")
    shown.wait_for_selector("button:enabled")
    assert shown.locator("li").all_text_contents() == corpus[:1]

    shown.check("#novel")
    shown.click("button")
    shown.wait_for_selector("button:enabled")
    assert shown.locator("li").count() == 0
    assert "Nothing new" in shown.text_content("#note")
