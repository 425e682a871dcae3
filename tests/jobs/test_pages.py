"""The pages of `inspect`, `export` and `serve`, in Chromium and Firefox."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from browsers import browser, tab  # noqa: F401
from conftest import TINY
from random_models import random_model
from serving import served

import charlm
from charlm.jobs.inspecting import holding_spans, page
from charlm.kinds.inspection import Inspection
from charlm.layers import CELLS
from charlm.layers.tracing import trace_layer

# ruff: noqa: F811

pytestmark = pytest.mark.filterwarnings("ignore:Keep .* private")

MARKUP = "</script><img src=x><!--"
SENTENCE = "anna saw the hen today"  # of the models in tests/formats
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
    assert f"{text[:worst][-10:]}{text[worst:][:11]}".replace(" ", "") == tab.text("#surprise bdi").replace(" ", "")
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
    assert tab.each("#tags small", "each.innerText") == ["ADJ", "<i>"]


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


@pytest.fixture
def open_app(request, tab):
    """`open_app(model)` opens its page, and waits for the first result.

    The views do not depend on the backend, so by default each browser takes one backend.
    """
    backend = getattr(request, "param", "exported" if tab.driver.name == "firefox" else "served")
    with ExitStack() as servers:

        def open_page(model):
            if backend == "served":
                tab.open(servers.enter_context(served(model)).url + "/")
            else:
                charlm.export(model, "&amp;app.html")
                tab.open("&amp;app.html")
                assert tab.text("h1") == "&amp;app"
            settle(tab)

        yield open_page


def settle(tab):
    tab.wait(lambda: not tab.each("body.busy"))
    assert tab.text("#problem") == ""


def submit(tab, **controls):
    for name, value in controls.items():
        tab.set(f"#{name}", value)
    tab.find("#submit").send_keys(" ")
    settle(tab)


def newest_samples(tab):
    return tab.each("#results > :first-child .sample > bdi")


@pytest.fixture(scope="module")
def list_model():
    return charlm.train(texts=[MARKUP, "maria", "marta", "가나다"] * 20, unit="line", steps=120, **TINY)


@pytest.mark.parametrize("open_app", ["exported"], indirect=True)
def test_samples_follow_the_controls_and_outlast_the_next_press_and_back(tab, open_app, list_model):
    open_app(list_model)
    first = newest_samples(tab)
    assert len(first) == 10

    submit(tab, text="</", temperature=0)
    assert tab.focused() == tab.find("#submit")
    tab.find("#sampling summary").click()
    assert tab.find("#temperature").accessible_name == "Variety (temperature)"
    tab.find(".star").click()
    for move in (tab.leave_and_go_back, tab.driver.refresh):
        move()
        tab.wait(lambda: tab.each("#results .sample > bdi") == [MARKUP, *first])
        assert tab.each("#text, #temperature", "each.value") == ["</", "0"]
        assert tab.text("#degrees") == "0.00"
        assert tab.each("#kept bdi") == [MARKUP]

    tab.find(".star + button").click()
    tab.wait(lambda: tab.text("#note") == "Copied.")
    tab.set("#text", "")
    tab.paste("#text")
    assert tab.each("#text", "each.value") == [MARKUP]


def test_a_prompt_is_read_in_the_models_case_and_completed(tab, open_app, list_model):
    open_app(list_model)
    tab.find("#sampling summary").click()
    tab.find("#novel").click()
    submit(tab, text="Mari", temperature=0)
    assert "Nothing new" in tab.text("#note")
    tab.wait(lambda: tab.text("#unknown") == "“M” is read as “m”.")

    expected = [each.text for each in list_model.complete("mari", k=5).completions]
    tab.wait(lambda: tab.each("#completions button") == expected)
    tab.find("#completions button").click()
    assert tab.each("#text", "each.value") == ["maria"]


@pytest.mark.parametrize("open_app", ["exported", "served"], indirect=True)
def test_a_passage_streams_stops_and_continues(tab, open_app, trained):
    model = charlm.load(trained("korean", carry=True))
    open_app(model)
    prompt = "오늘은 날씨가 좋네요.\n내일은 비가 옵니다."
    submit(tab, text=prompt, amount="characters 300")
    [passage] = newest_samples(tab)
    assert passage.startswith(prompt)
    assert len(passage) >= len(prompt) + 300

    tab.find(".sample button").click()
    settle(tab)
    [longer] = newest_samples(tab)
    assert "".join(longer.split()).startswith("".join(passage.split()))  # a prompt's lines lose their last spaces
    assert len(longer) > len(passage) + 250

    # Stop is pressed as soon as the first text shows.
    tab.run("""
        amount.selectedOptions[0].value = "characters 9000";
        new MutationObserver(() => document.getElementById("stop").click()).observe(results, { childList: true });
    """)
    submit(tab)
    assert tab.text("#note") == "Stopped."
    [stopped] = newest_samples(tab)
    assert stopped.startswith(prompt)
    submit(tab, amount="samples 1")
    assert tab.each("#results .sample > bdi")[1:3] == [stopped, longer]


def test_a_press_during_loading_is_kept_and_an_imes_enter_is_no_press(tab, list_model):
    charlm.export(list_model, "app.html")
    early = """<script>field.value = "가"; byId("temperature").value = 0; byId("submit").click()</script>"""
    marker = '<script type="text/plain"'
    Path("app.html").write_text(Path("app.html").read_text("utf-8").replace(marker, early + marker), "utf-8")
    tab.open("app.html")
    settle(tab)
    assert tab.each("#results .sample > bdi") == ["가나다"]

    enter = (
        "document.forms[0].text.dispatchEvent(new KeyboardEvent('keydown', {key: 'Enter', isComposing: arguments[0]}))"
    )
    for is_composing, presses in ((True, 1), (False, 2)):
        tab.run(enter, is_composing)
        settle(tab)
        assert len(tab.each("#results h3")) == presses


def stored_model(kind):
    return charlm.load(Path(__file__).parent.parent / f"formats/3/{kind}.safetensors")


def shown_probs(tab, selector):
    return [float(text.split()[-1].strip("<>%")) / 100 for text in tab.each(selector)]


@pytest.fixture(scope="module")
def classifier():
    texts, labels = ["red car", "blue car", "red hat", "blue hat"] * 8, ["<b>;car", "car", "<b>", "hat"] * 8
    options = {"label_separator": ";", "hidden": 8, "steps": 60, "seed": 1, "threads": 1}
    return charlm.train(texts=texts, labels=labels, task="classifier", **options)


def test_a_multi_label_classifier_answers_as_you_type(tab, open_app, classifier):
    open_app(classifier)
    tab.find("#text").send_keys("red car")
    expected = classifier.classify("red car")
    tab.wait(lambda: sorted(tab.each(".chosen bdi")) == sorted(expected.labels) == ["<b>", "car"])
    tab.driver.refresh()
    settle(tab)
    assert shown_probs(tab, ".bar span") == pytest.approx(sorted(expected.probs.values())[::-1], abs=2e-3)


def test_a_tagger_highlights_its_spans(tab, open_app):
    open_app(model := stored_model("tagger"))
    lines = [f"😀 <b> {SENTENCE}", SENTENCE]
    submit(tab, text="\n\n".join(lines))
    spans = [span for tagged in model.tag(lines, unit="paragraph") for span in tagged.spans]
    assert spans
    assert tab.each("mark", "each.firstChild.data") == [span.text for span in spans]
    assert shown_probs(tab, "mark small") == pytest.approx([span.prob for span in spans], abs=2e-3)
    assert tab.each(".tagged", "[...each.childNodes].map((part) => (part.firstChild ?? part).data).join('')") == lines


def test_a_translator_lists_its_best_outputs(tab, open_app):
    open_app(model := stored_model("translator"))
    submit(tab, text=f"{SENTENCE}\n☃")
    hyps = model.translate(SENTENCE, n=5).hyps
    assert tab.each(".bar bdi") == [each.text for each in hyps]
    assert shown_probs(tab, ".bar span") == pytest.approx(np.exp([each.score for each in hyps]), abs=2e-3)
    assert "knows nothing" in tab.each(".answer")[1]
