"""The Python API, and the options that it refuses."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from conftest import CORPORA, TINY

import charlm
from charlm.errors import OptionError
from charlm.options import duration

NAMES = CORPORA / "names.txt"


def weights(model):
    model.save("weights.safetensors")
    return safetensors.numpy.load_file("weights.safetensors")


@pytest.mark.parametrize("kind", ["char", "word", "sentencepiece"])
def test_train_is_silent_and_a_saved_model_is_the_same(kind, capfd):
    model = charlm.train(CORPORA / "korean.txt", tokenizer=kind, steps=5, **TINY)
    assert capfd.readouterr() == ("", "")
    assert not list(Path().iterdir())
    model.save("new folder/model.safetensors")
    loaded = charlm.load("new folder/model.safetensors")
    assert loaded.info() == model.info()
    assert loaded.score(["오늘은 좋다", "Ω"], tokens=True) == model.score(["오늘은 좋다", "Ω"], tokens=True)
    assert loaded.sample(3, seed=1) == model.sample(3, seed=1)


@pytest.mark.parametrize("kind", ["char", "word", "sentencepiece"])
def test_the_recorded_seed_gives_the_same_weights(kind):
    settings = TINY | {"tokenizer": kind, "steps": 5, "dropout": 0.2, "layers": 2, "seed": None}
    first = charlm.train(CORPORA / "korean.txt", **settings)
    seed = first.info()["training"]["seed"]
    again, other = (charlm.train(CORPORA / "korean.txt", **settings | {"seed": each}) for each in (seed, seed + 1))
    np.testing.assert_equal(weights(again), weights(first))
    assert not np.array_equal(weights(other)["embedding"], weights(first)["embedding"])


def test_texts_train_as_a_file_does():
    from_file = charlm.train(NAMES, steps=3, **TINY)
    with NAMES.open(encoding="utf-8") as lines:
        np.testing.assert_equal(weights(charlm.train(texts=lines, steps=3, **TINY)), weights(from_file))


def test_the_flags_reach_the_model():
    recipe = {"batch_size": 8, "bptt": 64, "lr": 0.002, "dropout": 0.25, "weight_decay": 0.5, "clip": 2, "seed": 7}
    shape = {"cell": "rnn", "layers": 2, "hidden": 24, "embedding": 12}
    info = charlm.train(NAMES, epochs=2, fingerprints=False, threads=1, **recipe, **shape).info()
    assert recipe.items() <= info["training"].items()
    assert shape.items() <= info["architecture"].items()
    assert not info["fingerprints"]
    trained_on = info["corpus"]["characters"] - info["training"]["valid"]["characters"]
    assert info["training"]["steps"] == math.ceil(2 * trained_on / (8 * 64))


def test_the_model_holds_the_weights_that_validated_best():
    Path("valid.txt").write_text("ab\nba\n" * 10)
    model = charlm.train(texts=["ab"] * 50, valid="valid.txt", steps=100, lr=0.02, **TINY)
    losses = [point["valid_loss"] for point in model.info()["curve"]]
    assert losses[-1] > min(losses) + 0.1
    measured = model.perplexity("valid.txt")
    assert math.log(measured.perplexity) == pytest.approx(min(losses), abs=1e-4)
    assert model.info()["training"]["valid"]["log_prob"] == pytest.approx(measured.log_prob)


def test_threads_share_a_model(trained):
    model, names = charlm.load(trained("names")), NAMES.read_text(encoding="utf-8").split()

    def use(seed):
        return model.score(names[seed::40]), model.sample(20, seed=seed)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use, range(12))) == list(map(use, range(12)))


def test_durations():
    assert [duration(each) for each in ("90s", "5m", "2H", "1.5", ".5d", 7)] == [90, 300, 7200, 1.5, 43200, 7]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": 1_000_000}, "--hidden .*at most"),
        ({"layers": 0}, "--layers .*at least 1"),
        ({"layers": 1.5}, "--layers"),
        ({"lr": math.nan}, "--lr"),
        ({"lr": math.inf}, "--lr"),
        ({"dropout": 1}, "--dropout .*below 1"),
        ({"seed": -1}, "--seed"),
        ({"time": 0}, "--time .*above 0"),
        ({"time": "soon"}, "like 90s"),
        ({"time": True}, "like 90s"),
        ({"time": 5, "steps": 5}, "only one of"),
        ({"cell": "transformer"}, "one of gru"),
        ({"encoding": "klingon"}, "--encoding"),
        ({"pretokenized": True}, "--tokenizer word"),
        ({"tokenizer": "sentencepiece", "vocab_size": 259}, "Give 260 or more"),
        ({"hiden": 8}, "no option 'hiden'.*hidden"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(OptionError, match=message):
        charlm.train(NAMES, output="out/model.safetensors", **options)
    assert not list(Path().iterdir())


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_refused():
    with pytest.raises(charlm.CharlmError, match="--device"):
        charlm.train(NAMES, device="cuda")


@pytest.mark.parametrize("output", ["file/model.safetensors", "folder", "x" * 300])
def test_an_unwritable_output_is_refused_before_the_corpus_is_read(output):
    Path("file").touch()
    Path("folder").mkdir()
    texts = iter(["unread"])
    with pytest.raises(charlm.CharlmError, match="-o"):
        charlm.train(texts=texts, output=output)
    assert list(texts) == ["unread"]


@pytest.mark.parametrize(
    "call",
    [
        lambda model: charlm.train(),
        lambda model: charlm.train(NAMES, texts=["a"]),
        lambda model: charlm.train(texts="a string"),
        lambda model: charlm.train(texts=["a", None]),
        lambda model: charlm.train(3),
        lambda model: charlm.load(None),
        lambda model: model.score(None),
        lambda model: model.score(b"bytes"),
        lambda model: model.score("half \ud83d"),
        lambda model: model.score("a", temperature=1),
        lambda model: model.perplexity("missing.txt"),
        lambda model: model.perplexity("nul\0"),
        lambda model: model.save("."),
    ],
)
def test_every_refusal_is_a_charlm_error(call, trained):
    with pytest.raises(charlm.CharlmError):
        call(charlm.load(trained("names")))
