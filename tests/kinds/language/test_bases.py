"""The pretrained bases: when a run starts from one, and that the result stands by itself."""

import random
import shutil

import pytest
from conftest import CORPORA

import charlm
from charlm.kinds.language import bases
from charlm.kinds.language.dataset import LanguageDataset
from charlm.training.events import ignore
from charlm.training.options import BASES, TrainOptions
from charlm.training.task import Sources

ENGLISH = [line.rpartition(",")[0] for line in (CORPORA / "messages.csv").read_text("utf-8").splitlines()[1:]]
KOREAN = (CORPORA / "korean.txt").read_text("utf-8").splitlines()
chance = random.Random(0)
TEXTS = {
    "english": ENGLISH,
    "korean": KOREAN,
    "names": (CORPORA / "names.txt").read_text("utf-8").split(),
    "dna": ["".join(chance.choices("ACGT", k=60)) for _ in range(200)],
    "code": (CORPORA.parent / "charlm/layers/csrc/module.c").read_text("utf-8").splitlines(),
    "backwards": [line[::-1] for line in ENGLISH],
    "template": [f"The job {chance.randrange(999)} was moved to the back of the queue." for _ in range(400)],
}


def chosen(texts, **options):
    base = LanguageDataset.read(Sources([], texts), TrainOptions(**options), None, ignore).pretrained
    return base and base.training["base"]


@pytest.mark.parametrize("name", TEXTS)
def test_a_base_is_taken_only_for_its_own_language(name):
    assert chosen(TEXTS[name]) == (name if name in BASES else None)


@pytest.mark.parametrize(
    "options",
    [{"base": "none"}, {"tokenizer": "word"}, {"cell": "gru"}, {"hidden": 64}, {"ngrams": False}, {"time": 0.1}],
)
def test_another_architecture_or_too_little_time_means_no_base(options):
    assert chosen(ENGLISH, **options) is None


def test_a_named_base_is_taken_or_the_flag_against_it_is_refused():
    assert chosen(TEXTS["dna"], base="english") == "english"
    with pytest.raises(charlm.CharlmError, match="--hidden contradicts --base english"):
        chosen(ENGLISH, base="english", hidden=64)


def test_the_bases_are_small_hold_no_corpus_and_know_both_kinds_of_quote():
    assert sum(path.stat().st_size for path in bases.FOLDER.iterdir()) < 16e6
    for base in map(bases.load_base, BASES):
        assert not base.holds_text and not base.lacks_corpus
        assert set("\"'“”‘’.,?!0123456789") <= base.tokenizer.alphabet


def test_fine_tuning_beats_scratch_adds_labels_characters_and_an_index_and_needs_no_base(monkeypatch):
    texts, new = [*ENGLISH[::2], *ENGLISH[1::4], "Snow ☃ again ☃"], ENGLISH[3::4]
    options = {"labels": [str(len(text) % 2) for text in texts], "recall": True, "steps": 20, "seed": 1, "threads": 1}
    charlm.train(texts=texts, output="m", **options)
    scratch = charlm.train(texts=texts, base="none", **options)
    monkeypatch.setattr(bases, "FOLDER", None)
    whole, alone = charlm.load("m"), charlm.load(shutil.copy("m", "alone"))
    assert (whole.info()["base"], scratch.info()["base"], sorted(whole.labels)) == ("english", None, ["0", "1"])
    assert whole.stored.architecture.counted_tokens and not whole.score("☃").unknown
    for model in (whole, alone):
        assert sum(each.log_prob for each in model.score(new)) > 0.7 * sum(each.log_prob for each in scratch.score(new))
        assert sum(each.prob for each in model.next("My par", k=0)) == pytest.approx(1, abs=1e-4)
