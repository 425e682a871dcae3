"""--init trains on from a model, and what the model knew keeps its meaning."""

from pathlib import Path

import pytest
from runs import FIXED, KOREAN, MODEL, NAMES, Run, assert_same_weights

import charlm
from charlm import CharlmError

TOKENIZERS = ["char", "word", "sentencepiece"]
TUNING = {name: FIXED[name] for name in ("batch_size", "bptt", "lr", "seed", "threads", "device")}
NEW_LINES = [f"{who} {verb} the {what}" for who in ("Zoë", "Åsa") for verb in ("saw", "hid") for what in ("cat", "✿")]


@pytest.fixture
def new_text():
    Path("new.txt").write_text("\n".join(NEW_LINES * 5), "utf-8")
    return "new.txt"


@pytest.fixture(params=TOKENIZERS)
def base(request, trained):
    return trained("korean", tokenizer=request.param)


def test_old_ids_stay_and_old_text_scores_as_before(base, new_text):
    before = base.read_bytes()
    grown = Run(new_text, init=base, steps=0, output=MODEL, **TUNING).model
    old, new = (charlm.load(path).stored.tokenizer for path in (base, MODEL))
    assert new.pieces[: old.size] == old.pieces
    assert new.size == old.size if old.kind == "sentencepiece" else new.size > old.size
    assert grown.perplexity(new_text).unknown == 0
    expected = charlm.load(base).perplexity(KOREAN).bits_per_char
    assert grown.perplexity(KOREAN).bits_per_char == pytest.approx(expected, rel=1e-3)
    assert base.read_bytes() == before


def test_it_learns_the_new_text_and_novel_covers_both_corpora(base, new_text):
    tuned = Run(new_text, init=base, steps=120, output=MODEL, **TUNING).model
    assert tuned.perplexity(new_text).bits_per_char < 1 < charlm.load(base).perplexity(new_text).bits_per_char
    fingerprints = charlm.load(MODEL).stored.fingerprints
    assert all(line in fingerprints for line in [*NEW_LINES, *KOREAN.read_text("utf-8").split("\n")[:-1]])
    assert {sample.text for sample in tuned.sample(20, seed=1)} & set(NEW_LINES)
    assert not {sample.text for sample in tuned.sample(5, seed=1, novel=True)} & set(NEW_LINES)


def test_the_same_command_with_resume_goes_on(base, new_text):
    options = TUNING | {"init": base, "steps": 12}
    Run(new_text, output="whole", **options)
    Run(new_text, output=MODEL, stop_at=5, **options)
    assert "ignores" not in Run(new_text, output=MODEL, resume=True, **options).notes
    assert_same_weights(MODEL, "whole")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ({"hidden": 64}, "--hidden 64 contradicts .* --hidden 32"),
        ({"embedding": 8}, "--embedding 8 contradicts"),
        ({"layers": 5}, "--layers 5 contradicts"),
        ({"cell": "rnn"}, "--cell rnn contradicts"),
        ({"tokenizer": "word"}, "--tokenizer word contradicts .* --tokenizer sentencepiece"),
        ({"vocab_size": 5000}, "--vocab-size 5000 contradicts"),
    ],
)
def test_a_flag_that_contradicts_the_model_is_refused(trained, flag, message):
    with pytest.raises(CharlmError, match=message):
        Run(init=trained("korean", tokenizer="sentencepiece"), **flag)


def test_the_output_cannot_be_the_model_itself(trained):
    MODEL.write_bytes(trained("names").read_bytes())
    Path("link").symlink_to(MODEL)
    with pytest.raises(CharlmError, match="input of this run"):
        Run(init="link", output=MODEL, overwrite=True)
    assert MODEL.read_bytes() == trained("names").read_bytes()


def test_novel_knows_only_the_new_corpus_when_the_first_left_no_fingerprints(new_text):
    Run(NAMES, steps=0, fingerprints=False, output=MODEL, **FIXED)
    run = Run(new_text, init=MODEL, steps=0, **TUNING)
    assert "--novel will know only this corpus" in run.notes
    assert run.model.stored.fingerprints.holds(Path(new_text).read_text("utf-8").splitlines()).all()
