"""Secrets are planted in a corpus, and sought in every file that a user would share."""

import base64
import dataclasses
import json
import random
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors
from conftest import TINY

import charlm
from charlm.text.tokenizers import KINDS

WORDS = "the old red dog door sold saw under her his key is at write to lane com".split()  # noqa: SIM905
# The line has only common words, so their order is the secret. The handle is repeated, but only within its own line.
LINE, ADDRESS, HANDLE = "her key is under the old red door at his dog", "Zarquonby", "jwvfx_1987"
PLANTED = [LINE, f"write to 4417 {ADDRESS} lane", f"write to @{HANDLE} at {HANDLE} com {HANDLE}"]
SECRETS = {LINE, ADDRESS, HANDLE}
SETTINGS = TINY | {"steps": 2, "recall": True, "ngrams": True}
SUFFIXES = (".mjs", ".html", ".onnx")


def sentences(seed, count):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=7)) for _ in range(count)]


@pytest.fixture(autouse=True)
def corpora(own_folder):
    Path("secret.txt").write_text("\n".join([*sentences(1, 150), *PLANTED, *sentences(2, 150)]))
    Path("other.txt").write_text("\n".join(sentences(3, 200)))


def contents(path):
    """A file's metadata and its tensors, read without charlm."""
    if path.suffix == ".onnx":
        model = onnx.load(path)
        metadata = [each.value for each in model.metadata_props]
        return metadata, list(map(onnx.numpy_helper.to_array, model.graph.initializer))
    if path.suffix in SUFFIXES:
        data = json.loads(re.search(r"^const MODEL = (.*);$", path.read_text("utf-8"), re.MULTILINE)[1])
        tensors = [np.frombuffer(base64.b64decode(each["data"]), each["type"]) for each in data.pop("tensors").values()]
        return [json.dumps(data)], tensors
    with safetensors.safe_open(path, "numpy") as file:
        return list(file.metadata().values()), [file.get_tensor(name) for name in file.keys()]  # noqa: SIM118


def secrets_in(path, tokenizer):
    """The secrets in the file's bytes, in its base64, or in a tensor that is read as token ids."""
    metadata, tensors = contents(Path(path))
    found = [Path(path).read_bytes(), *(tensor.tobytes() for tensor in tensors)]
    for text in re.findall(r'"([A-Za-z0-9+/]{40,}=*)"', " ".join(metadata)):
        found.append(base64.b64decode(text + "=="))
    for tensor in tensors:
        ids = tensor[(tensor >= 0) & (tensor < tokenizer.size) & (tensor % 1 == 0)]
        found.append(tokenizer.decode(ids.astype(int).tolist()).encode())
    return {secret for secret in SECRETS if any(secret.encode() in each for each in found)}


def assert_only_the_corpus_file_has_secrets(path, kind):
    model = charlm.load(path)
    tokenizer = model.stored.tokenizer
    indexed = {LINE} if kind == "word" else SECRETS  # a word of one line is <UNK> even in the index
    assert secrets_in(path, tokenizer) == set()
    assert secrets_in(f"{path}.corpus", tokenizer) == indexed
    for suffix in SUFFIXES:
        for with_corpus in (False, True):
            charlm.export(model, f"export{suffix}", overwrite=True, with_corpus=with_corpus)
            assert secrets_in(f"export{suffix}", tokenizer) == (indexed if with_corpus else set())


@pytest.mark.parametrize("kind", KINDS)
def test_no_model_or_export_holds_a_secret_of_its_corpus_or_of_its_start(kind):
    options = SETTINGS | {"tokenizer": kind}
    charlm.train("secret.txt", valid="other.txt", output="first.safetensors", **options)
    assert_only_the_corpus_file_has_secrets("first.safetensors", kind)
    charlm.train("other.txt", init="first.safetensors", output="inherited.safetensors", **options)
    assert_only_the_corpus_file_has_secrets("inherited.safetensors", kind)


def test_a_vocabulary_that_grows_gains_no_secret():
    options = SETTINGS | {"tokenizer": "word"}
    charlm.train("other.txt", output="first.safetensors", **options)
    charlm.train("secret.txt", valid="other.txt", init="first.safetensors", output="grown.safetensors", **options)
    assert_only_the_corpus_file_has_secrets("grown.safetensors", "word")


@pytest.mark.parametrize("kind", KINDS)
def test_the_models_that_compare_keeps_hold_no_secret(kind):
    sizes = {"cells": "gru", "seeds": 1, "params": 2000, "steps": 2, "recall": True, "threads": 1}
    charlm.compare("secret.txt", valid="other.txt", tokenizer=kind, keep="kept", **sizes)
    assert_only_the_corpus_file_has_secrets("kept/gru.safetensors", kind)


def test_the_search_finds_what_the_user_asks_to_keep():
    options = SETTINGS | {"tokenizer": "word", "valid": "other.txt", "vocab_size": 100}
    tokenizer = charlm.train("secret.txt", output="listed.safetensors", **options).stored.tokenizer
    assert secrets_in("listed.safetensors", tokenizer) == {ADDRESS, HANDLE}
    charlm.train("secret.txt", output="whole.safetensors", with_corpus=True, **options)
    assert secrets_in("whole.safetensors", tokenizer) == SECRETS


def test_a_third_of_all_guesses_match_the_shared_filter():
    whole = charlm.train("secret.txt", output="model.safetensors", **SETTINGS)
    alone = charlm.load(shutil.copy("model.safetensors", "alone.safetensors"))
    lines, guesses = Path("secret.txt").read_text().split("\n"), [f"my pin is {pin:04}" for pin in range(1000)]
    matches = alone.stored.fingerprints.holds(lines + guesses)
    assert matches[: len(lines)].all()
    assert matches[len(lines) :].mean() == pytest.approx(1 / 3, abs=0.06)
    assert whole.stored.fingerprints.holds(guesses).mean() < 0.01
    if not shutil.which("node"):
        pytest.skip("needs Node")
    for suffix in (".mjs", ".html"):
        charlm.export(whole, f"export{suffix}")
        text = Path(f"export{suffix}").read_text("utf-8")
        script = text[text.index("const MODEL") : text.index("return { info:")]
        script += "const isInCorpus = (text) => new RejectionRules({ exclude: [] }).isCopy(text);"
        program = f"{script}\nconsole.log(JSON.stringify({json.dumps(lines + guesses)}.map(isInCorpus)));"
        assert json.loads(subprocess.check_output(["node"], input=program.encode())) == matches.tolist()


def test_init_drops_the_words_that_an_old_model_listed_from_one_line():
    lines = [*(f"the cat saw {n % 7} hens" + " again" * (n % 5) for n in range(200)), "the code is zqxsecret"]
    listed = charlm.train(texts=lines, tokenizer="word", vocab_size=100, recall=True, steps=1, hidden=8, threads=1)
    old = dataclasses.replace(listed.stored, training={}, format_version=2)
    assert b"zqxsecret" in old.tokenizer.pieces
    start = type(listed)(old.as_start())
    assert b"zqxsecret" not in start.stored.tokenizer.pieces
    assert sum(each.prob for each in start.next("the cat", k=0)) == pytest.approx(1, abs=1e-4)
