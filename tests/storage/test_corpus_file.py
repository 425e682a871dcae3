"""A model's private corpus file: when it is used, refused or missed, and that no write breaks the pair."""

import os
import pickle
import shutil
import stat
from pathlib import Path

import pytest
from conftest import CORPORA

import charlm
from charlm.text.fingerprints import Fingerprints, hashes_of

FORMATS = Path(__file__).parent.parent / "formats"
NAMES = (CORPORA / "names.txt").read_text("utf-8").split()
MODEL, CORPUS = Path("m.safetensors"), Path("m.safetensors.corpus")


@pytest.fixture(scope="module")
def models():
    return [charlm.train(texts=NAMES, hidden=16, steps=20, seed=seed, threads=1) for seed in (1, 2)]


def scores(model):
    return [score.log_prob for score in model.score(["anna", "zzz", NAMES[7]])]


def is_private(path):
    return stat.S_IMODE(Path(path).stat().st_mode) == 0o600


def test_saving_and_pickling_lose_nothing(models):
    models[0].save(MODEL)
    loaded = charlm.load(MODEL)
    assert loaded.info() == models[0].info() | {"corpus_file": str(CORPUS)}
    assert scores(loaded) == scores(pickle.loads(pickle.dumps(loaded))) == scores(models[0])
    assert is_private(CORPUS) and not is_private(MODEL)
    loaded.save(MODEL, with_corpus=True)
    assert list(Path().iterdir()) == [MODEL] and is_private(MODEL)
    assert charlm.load(MODEL).info() == models[0].info()


def test_a_model_runs_alone_and_says_what_that_costs(models, cli):
    models[0].save(MODEL)
    CORPUS.rename("aside")
    alone, both = charlm.load(MODEL), models[0].info()["training"]
    assert alone.info()["corpus_file"] is None and alone.info()["training"]["valid"] == both["valid_alone"]
    note = cli("score", "-m", MODEL, "anna").stderr
    assert all(f"{both[key]['bits_per_char']:.3f}" in note for key in ("valid", "valid_alone"))
    assert {sample.novel for sample in alone.sample(5)} == {None}
    assert not {sample.text for sample in alone.sample(300, novel=True, seed=1)} & set(NAMES)
    # Saved alone, it is still the same model, and takes its corpus file back.
    Path("aside").rename(CORPUS)
    alone.save(MODEL)
    assert scores(charlm.load(MODEL)) == scores(models[0]) != scores(alone)


def test_a_damaged_or_foreign_corpus_file_is_refused_by_name(models):
    models[0].save(MODEL)
    models[1].save("other")
    sound = CORPUS.read_bytes()
    for data, cause in [
        (sound[:-1] + b"?", "damaged"),
        (sound[:99], "damaged"),
        (Path("other.corpus").read_bytes(), "another model"),
    ]:
        CORPUS.write_bytes(data)
        with pytest.raises(charlm.CharlmError, match=f"{CORPUS}.*{cause}"):
            charlm.load(MODEL)
    with pytest.raises(charlm.CharlmError, match="is a corpus file"):
        charlm.load("other.corpus")


def test_a_text_file_of_that_name_is_not_replaced(models):
    CORPUS.write_text("my own text")
    with pytest.raises(charlm.CharlmError, match="in the way"):
        models[0].save(MODEL)
    assert CORPUS.read_text() == "my own text"


def test_a_kill_at_any_rename_leaves_a_pair_that_works(models, monkeypatch):
    models[0].save(MODEL)
    rename, states = os.replace, []

    def watched(source, target):
        rename(source, target)
        states.append(shutil.copytree(".", f"../{Path.cwd().name}-{len(states)}"))

    monkeypatch.setattr(os, "replace", watched)
    models[1].save(MODEL)
    monkeypatch.setattr(os, "replace", rename)
    assert [scores(charlm.load(state / MODEL)) for state in states] == [scores(models[n]) for n in (0, 1, 1)]
    assert sorted(Path().iterdir()) == [MODEL, CORPUS]


def test_overwriting_the_files_leaves_a_loaded_model_as_it_was(models):
    models[0].save(MODEL)
    loaded = charlm.load(MODEL)
    for path in (MODEL, CORPUS):
        path.write_bytes(b"")
    assert scores(loaded) == scores(models[0])


@pytest.mark.parametrize("version", ["1", "2"])
def test_an_old_model_with_its_corpus_inside_saves_whole_and_init_makes_it_shareable(version):
    old = FORMATS / version / "char.safetensors"
    charlm.load(old).save(MODEL)
    assert charlm.load(MODEL).info()["corpus_file"] == "embedded" and is_private(MODEL) and not CORPUS.exists()
    with pytest.raises(charlm.CharlmError, match=r"--with-corpus.*--init"):
        charlm.export(MODEL, "m.js")
    charlm.train(FORMATS / version / "corpus.txt", init=old, steps=5, threads=1, output="new")
    Path("new.corpus").unlink()
    assert charlm.load("new").info()["corpus_file"] is None
    charlm.export("new", "m.js")


@pytest.mark.parametrize("count", [3, 1000, 1400, 20_000])
def test_the_coarse_filter_holds_every_line_and_a_third_of_all_others(count):
    lines, exact = [f"line {n}" for n in range(count)], Fingerprints.sized_for(count)
    exact.add(hashes_of(lines))
    others = [f"other {n}" for n in range(5000)]
    assert exact.coarse().holds(lines).all()
    assert exact.coarse().holds(others).mean() == pytest.approx(1 / 3, abs=0.03)
    assert exact.holds(others).mean() < 0.002


def test_the_exact_filter_grows_with_the_corpus():
    lines = 50_000_000
    assert (1 - 2.718 ** (-4 * lines / (8 * len(Fingerprints.sized_for(lines).bits)))) ** 4 < 0.003
