"""Files that earlier releases wrote give the results that those releases gave, and go on training."""

import json
import shutil
from pathlib import Path

import pytest
from make import RUNS, results

import charlm
from charlm.kinds import KINDS
from charlm.storage.container import FORMAT_VERSION

HERE = Path(__file__).parent
EXPECTED = {path.parent.name: json.loads(path.read_text("utf-8")) for path in HERE.glob("*/expected.json")}
FILES = [(version, name) for version, expected in sorted(EXPECTED.items()) for name in expected["scores"]]


def resumed(version, name, corpus="corpus.txt"):
    shutil.copy(HERE / version / f"{name}.safetensors.resume", "run.safetensors.resume")
    return charlm.train(HERE / version / corpus, output="run.safetensors", resume=True)


@pytest.mark.parametrize(("version", "name"), FILES)
def test_a_file_gives_its_results_also_when_saved_again(version, name, path):
    model = charlm.load(HERE / version / name)
    assert model.info()["format_version"] == int(version)
    assert results(model) == pytest.approx(EXPECTED[version]["scores"][name], abs=1e-3)
    model.save("again.safetensors")
    assert results(charlm.load("again.safetensors")) == results(model)


def test_the_files_cover_every_version_kind_and_table():
    assert sorted(map(int, EXPECTED)) == list(range(1, FORMAT_VERSION + 1))
    assert {charlm.load(HERE / version / name).info()["kind"] for version, name in FILES} == set(KINDS)
    for name in ("char.safetensors", "tables.safetensors.resume"):
        assert {"ngram_keys", "recall_entries"} <= charlm.load(HERE / "1" / name).stored.tensors.keys()


@pytest.mark.parametrize(("name", "key"), [("run", "resumed"), ("tables", "tables resumed")])
def test_a_run_of_version_1_ends_where_its_release_took_it(name, key):
    assert results(resumed("1", name)) == pytest.approx(EXPECTED["1"][key], abs=0.05)


@pytest.mark.parametrize(
    ("version", "name"),
    [
        (version, name.removesuffix(".safetensors.resume"))
        for version, name in FILES
        if version > "1" and "resume" in name
    ],
)
def test_a_run_ends_where_its_release_took_it(version, name):
    expected = EXPECTED[version]["scores"][f"{name}.safetensors"]
    assert results(resumed(version, name, RUNS[name][0])) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("name", ["char", "word", "sentencepiece"])
def test_a_model_of_version_1_fine_tunes(name):
    base, texts = HERE / "1" / f"{name}.safetensors", ["otto fed a zebra again"] * 20
    tuned = charlm.train(texts=texts, init=base, steps=40, batch_size=4, bptt=8, lr=0.03, seed=1, threads=1)
    assert tuned.score(texts[0]).log_prob > charlm.load(base).score(texts[0]).log_prob + 10
