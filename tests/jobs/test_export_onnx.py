"""Exported files in ONNX Runtime, against `score`."""

import base64
import json
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import sentencepiece
from conftest import CORPORA, TINY
from onnxruntime.quantization import quantize_dynamic
from random_models import random_model

import charlm
from charlm.layers import CELLS, scan_path

export = partial(charlm.export, with_corpus=True)


class Exported:
    """Uses nothing but the file."""

    def __init__(self, path):
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.metadata = {key: json.loads(text) for key, text in metadata.items() if not key.startswith("onnx.")}

    def ids(self, tokens):
        return [self.metadata["vocabulary"].index(token) for token in tokens]

    def log_probs(self, rows, chunk=100, labels=None):
        """Of each token of rows of one length, then of EOS."""
        ids = np.pad(np.array(rows, np.int64), [(0, 0), (1, 1)])
        state, outputs = np.zeros((len(ids), self.session.get_inputs()[1].shape[1]), np.float32), []
        for first in range(0, ids.shape[1] - 1, chunk):
            feed = {"ids": ids[:, :-1][:, first : first + chunk], "state": state}
            if labels:
                names = [label["name"] for label in self.metadata["labels"]]
                feed["label"] = np.array([names.index(label) for label in labels])
            log_probs, state = self.session.run(["log_probs", "next_state"], feed)
            outputs.append(log_probs)
        return np.take_along_axis(np.concatenate(outputs, axis=1), ids[:, 1:, None], axis=2)[:, :, 0]


SHAPES = [
    {"layers": 1},
    {"tied": True, "index": 3000, "recent": 12},
    {"layers": 3, "index": 5, "mixed": 0},
    {"recent": 600},
    {"orders": (2, 5), "recall": (3,)},
    {"tied": True, "recall": (1,)},
    {"index": 300, "orders": (2, 3), "recall": (1, 2, 4)},
]


@pytest.mark.parametrize(("cell", "shape"), list(zip([*CELLS, "lstm"], SHAPES, strict=True)))
def test_every_token_matches_score_however_the_text_is_cut(cell, shape):
    model, texts = random_model(cell, **shape), ["abc가abcaa가" * 7, "ccbaab가가ba" + "a" * 60]
    export(model, "model.onnx")
    exported = Exported("model.onnx")
    expected = [[step.log_prob for step in score.steps] for score in model.score(texts, tokens=True)]
    for chunk in (1, 13, 100):
        np.testing.assert_allclose(
            exported.log_probs([exported.ids(text) for text in texts], chunk), expected, atol=2e-4
        )


@pytest.mark.parametrize("carry", [True, False])
@pytest.mark.parametrize("tables", [{"orders": (2, 4)}, {"index": 3000, "recent": 520}])
def test_a_state_that_is_passed_on_matches_perplexity(carry, tables):
    model, lines = random_model("lstm", carry=carry, **tables), ["abca", "b", "cab", "a" * 500, "abca", "b"]
    Path("text.txt").write_text("\n".join(lines))
    export(model, "model.onnx")
    exported = Exported("model.onnx")
    assert exported.metadata["corpus"] == {"unit": "line", "carry": carry}
    ids = exported.ids([token for line in lines for token in (*line, "<EOS>")][:-1])
    expected = model.perplexity("text.txt", carry=True).log_prob
    assert exported.log_probs([ids], 300).sum() == pytest.approx(expected, rel=1e-5)


def test_each_row_has_its_own_label():
    model = random_model("gru", index=300, labels=["elves", "dwarves"])
    export(model, "model.onnx")
    exported, labels = Exported("model.onnx"), ["dwarves", "elves"]
    assert exported.metadata["labels"] == [{"name": "elves", "sequences": 1}, {"name": "dwarves", "sequences": 2}]
    expected = [model.score("abcab", label=label).log_prob for label in labels]
    assert exported.log_probs([exported.ids("abcab")] * 2, 2, labels).sum(axis=1) == pytest.approx(expected, abs=1e-3)


def test_a_model_of_version_1_keeps_the_state_that_its_release_gave_it():
    export(random_model("lstm", orders=(2, 3), recall=(1, 6)), "model.onnx")
    inputs = Exported("model.onnx").session.get_inputs()
    assert [(each.name, each.shape) for each in inputs] == [("ids", ["batch", "time"]), ("state", ["batch", 20 + 5])]


@pytest.mark.parametrize("tokenizer", ["word", "sentencepiece"])
def test_the_metadata_is_enough_to_tokenize(trained, tokenizer):
    model = charlm.load(trained("korean", tokenizer=tokenizer))
    text = " ".join((CORPORA / "korean.txt").read_text(encoding="utf-8").split()[:2])
    export(model, "model.onnx")
    exported = Exported("model.onnx")
    if tokenizer == "word":
        ids = exported.ids(text.split())
    else:
        pieces = base64.b64decode(exported.metadata["tokenizer"]["model"])
        ids = sentencepiece.SentencePieceProcessor(model_proto=pieces).encode(text)
    assert exported.log_probs([ids]).sum() == pytest.approx(model.score(text).log_prob, abs=1e-3)


@pytest.fixture(params=["compiled", "fallback"])
def either_path(request, monkeypatch):
    if request.param == "fallback":
        monkeypatch.setenv("CHARLM_SCAN", "numpy")
    scan_path.cache_clear()
    yield
    scan_path.cache_clear()


@pytest.mark.parametrize("cell", CELLS)
def test_each_cell_trains_saves_scores_samples_and_exports(either_path, cell):
    texts = ["abcabc", "cbacba"] * 20
    charlm.train(texts=texts, unit="line", cell=cell, layers=2, steps=40, lr=0.02, **TINY).save("model.safetensors")
    model = charlm.load("model.safetensors")
    assert (model.info()["architecture"]["cell"], model.info()["architecture"]["layers"]) == (cell, 2)
    log_prob = model.score("abcabc").log_prob
    assert log_prob > -2  # the truth is ln 1/2, and guessing would give -9.5
    assert model.sample(temperature=0)[0].text in texts
    export("model.safetensors", "model.onnx")
    exported = Exported("model.onnx")
    assert exported.log_probs([exported.ids("abcabc")]).sum() == pytest.approx(log_prob, abs=1e-3)


@pytest.mark.parametrize("options", [{}, {"tokenizer": "sentencepiece", "cell": "gru"}], ids=str)
def test_a_default_export_is_the_model_alone_and_can_be_quantized(trained, options):
    path = trained("names", recall=True, ngrams=True, **options)
    alone = charlm.load(shutil.copy(path, "alone.safetensors"))
    ids, expected = alone.stored.tokenizer.encode(["annanna"]).ids[:-1], alone.score("annanna").log_prob
    charlm.export(path, "model.onnx")
    assert Exported("model.onnx").log_probs([ids]).sum() == pytest.approx(expected, abs=1e-3)
    quantize_dynamic("model.onnx", "small.onnx")
    assert Exported("small.onnx").log_probs([ids]).sum() == pytest.approx(expected, rel=0.03)


def test_the_corpus_goes_in_only_when_asked_for_and_then_privately(cli, trained):
    old = CORPORA.parent / "tests" / "formats" / "2" / "char.safetensors"
    assert "--init" in cli("export", "-m", old, "-o", "old.onnx", status=1).stderr
    assert not Path("old.onnx").exists()
    for name in ("old.onnx", "old.js", "old.html"):
        cli("export", "-m", old, "-o", name, "--with-corpus")
        assert sys.platform == "win32" or Path(name).stat().st_mode & 0o777 == 0o600
    alone = shutil.copy(trained("names"), "alone.safetensors")
    assert "corpus file is missing" in cli("export", "-m", alone, "-o", "a.js", "--with-corpus", status=1).stderr


def test_the_example_in_the_docs(trained, capsys):
    model = charlm.load(trained("names"))
    export(model, "model.onnx")
    page = (CORPORA.parent / "docs" / "export.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(import json.*?)```", page, re.DOTALL)[1], {})
    assert float(capsys.readouterr().out) == pytest.approx(model.score("emma").log_prob, abs=1e-3)


def test_the_command_needs_no_torch_and_replaces_only_when_told(cli):
    random_model("gru").save("model.safetensors")
    arguments = ["export", "-m", "model.safetensors", "-o", "new/model.onnx"]
    program = "import sys; sys.modules['torch'] = None; from charlm.cli.main import main; main()"
    assert subprocess.check_output([sys.executable, "-c", program, *arguments]) == b"new/model.onnx\n"
    Path("new/model.onnx").write_text("mine")
    assert "--overwrite" in cli(*arguments, status=1).stderr
    assert Path("new/model.onnx").read_text() == "mine"
    cli(*arguments, "--overwrite")
    onnx.checker.check_model("new/model.onnx")


@pytest.mark.parametrize(
    ("output", "message"),
    [("model.safetensors", "the model itself"), (".", "folder"), ("model.safetensors/model.onnx", "Cannot write")],
)
def test_bad_outputs_are_refused_even_with_overwrite(output, message):
    random_model("gru").save("model.safetensors")
    with pytest.raises(charlm.CharlmError, match=message):
        export("model.safetensors", output, overwrite=True)
    charlm.load("model.safetensors")


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(charlm.CharlmError, match="pip install onnx"):
        export(random_model("gru"), "model.onnx")
