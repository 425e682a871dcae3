"""Plain sampling, prompts and `next`."""

import json
import math
import os
import subprocess
import sys
from collections import Counter

import pytest
from tiny_alphabet import LONGEST, distance, exact_distribution, noise, normalized, tiny_model

import charlm

TOKENIZERS = ["char", "word", "sentencepiece"]


@pytest.fixture(params=TOKENIZERS)
def korean(request, trained):
    return trained("korean", tokenizer=request.param)


def texts(model, n, **options):
    return [sample.text for sample in model.sample(n, **{"seed": 1, "threads": 1} | options)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.6},
        {"temperature": 1.3},
        {"top_k": 2},
        {"top_p": 0.7},
        {"temperature": 1.5, "top_k": 3, "top_p": 0.8},
    ],
    ids=str,
)
def test_frequencies_match_score(options):
    expected = exact_distribution(**options)
    drawn = texts(tiny_model(), 4000, exact=True, **options)
    short = [text for text in drawn if len(text) <= LONGEST]
    assert len(short) / len(drawn) == pytest.approx(sum(expected.values()), abs=0.02)
    assert set(short) <= set(expected)
    assert distance(short, normalized(expected)) < noise(normalized(expected), len(short)) + 0.015


def test_log_prob_is_the_score_given_the_prompt():
    model = tiny_model()
    prompt = model.score("ab", eos=False).log_prob
    for sample in model.sample(20, prompt="ab", temperature=0.5, top_k=3, seed=1):
        assert sample.log_prob == pytest.approx(model.score(sample.text).log_prob - prompt, abs=1e-3)


@pytest.mark.parametrize("tokenizer", TOKENIZERS[1:])
@pytest.mark.parametrize("prompt", ["go", "go ", "go g"])
def test_a_prompt_is_continued_as_the_model_continues_that_text(tokenizer, prompt):
    model, shown = tiny_model(tokenizer), len(prompt) + 3
    own = Counter(text[:shown] for text in texts(model, 8000, max_length=shown) if text.startswith(prompt))
    assert distance(texts(model, 2000, prompt=prompt, max_length=3, exact=True), normalized(own)) < 0.06
    del own[prompt]
    assert distance(texts(model, 2000, prompt=prompt, max_length=3), normalized(own)) < 0.06


@pytest.mark.parametrize("prompt", ["the ", "the\t", "the  ca", "<unk> "])
def test_prompts_of_a_pretokenized_model(prompt):
    corpus = ["the cat sat .", "the <unk> ran .", "a cat ran ."] * 30
    model = charlm.train(texts=corpus, tokenizer="word", pretokenized=True, hidden=8, steps=5, seed=1, threads=1)
    for text in texts(model, 30, prompt=prompt):
        assert text.startswith(prompt)
        assert "  " not in text[len(prompt) - 1 :]
        assert set(text.split()) <= {"the", "cat", "sat", "ran", "a", ".", "<unk>", "ca"}


def test_an_unseen_character_stays_in_the_prompt_with_a_note(cli, korean):
    done = cli("sample", "-m", korean, "--prompt", "나는 😀", "-n", 3)
    assert [line[:4] for line in done.stdout.splitlines()] == ["나는 😀"] * 3
    assert "😀" in done.stderr


def test_the_limit_counts_new_characters(korean):
    prompt = "오늘은 날씨가 " * 20
    samples = charlm.load(korean).sample(30, prompt=prompt, max_length=5, seed=1)
    assert all(sample.text.startswith(prompt) for sample in samples)
    assert {len(sample.text) - len(prompt) for sample in samples if sample.finish == "length"} == {5}
    assert all(len(sample.text) - len(prompt) < 5 for sample in samples if sample.finish == "eos")


@pytest.mark.parametrize("temperature", [0, 1e-9, 100, 1e300])
@pytest.mark.parametrize("more", [{}, {"top_p": 0.9}, {"suffix": "."}], ids=str)
def test_extreme_temperatures_give_whole_characters(korean, temperature, more):
    samples = charlm.load(korean).sample(3, temperature=temperature, max_length=20, seed=1, threads=1, **more)
    assert len(samples) == 3
    for sample in samples:
        assert sample.text.encode().decode() == sample.text
        assert not any(bad in sample.text for bad in ("\ufffd", "\n", "\r", "\0", "<UNK>"))
        assert math.isfinite(sample.log_prob)


def test_temperature_zero_follows_the_likeliest_token():
    model, text = tiny_model(), ""
    while len(text) < 10 and (token := model.next(text)[0].token) != "<EOS>":
        text += token
    assert texts(model, None, temperature=0, max_length=10) == [text]
    assert texts(model, 1, temperature=1e-9, max_length=10) == texts(model, 1, top_k=1, max_length=10) == [text]


@pytest.mark.parametrize("flag", [("-t", "-1"), ("-t", "nan"), ("--top-p", "0"), ("-n", "-1")])
def test_wrong_values_are_refused(cli, flag):
    done = cli("sample", *flag, status=2)
    assert "must be" in done.stderr
    assert not done.stdout


def test_it_ends_quietly_with_its_reader_and_never_reads_stdin(korean):
    command = [sys.executable, "-m", "charlm", "sample", "-m", korean, "-n", "1000000"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.stdout.close()
        process.wait(timeout=30)
        assert process.stderr.read() == b""


def test_seeds(korean):
    model = charlm.load(korean)
    assert texts(model, 5) == texts(model, 5) != texts(model, 5, seed=2)
    assert texts(model, 5, seed=None) != texts(model, 5, seed=None)


def test_unknown_is_drawn_only_when_allowed(trained):
    model = charlm.load(trained("korean", tokenizer="char"))
    assert "<UNK>" not in "".join(texts(model, 100, temperature=100))
    assert "<UNK>" in "".join(texts(model, 100, temperature=100, allow_unk=True))


def test_novel_samples_are_distinct_and_new(cli):
    names = ["ab", "ba", "abb"]
    model = charlm.train(texts=names * 20, hidden=8, steps=5, seed=1, threads=1, output="m.safetensors")
    assert all(sample.novel == (sample.text not in names) for sample in model.sample(50, max_length=3, seed=1))
    done = cli("sample", "-m", "m.safetensors", "--novel", "--max-length", 2, "--seed", 1, status=3)
    assert sorted(done.stdout.split()) == ["a", "aa", "b", "bb"]
    assert "only 4 of 10" in done.stderr


@pytest.mark.parametrize("steering", [{}, {"suffix": "a"}], ids=str)
def test_continuous_samples_score_as_one_stream(tmp_path, steering):
    model = tiny_model()
    # Novel samples are never empty, which matters because a file's empty lines are skipped.
    samples = model.sample(3, continuous=True, novel=True, seed=1, threads=1, **steering)
    (tmp_path / "scene.txt").write_text("".join(sample.text + "\n" for sample in samples))
    total = model.perplexity("scene.txt", carry=True)
    assert sum(sample.log_prob for sample in samples) == pytest.approx(total.log_prob, abs=1e-3)


def test_next_agrees_with_score(korean):
    model = charlm.load(korean)
    predictions = model.next("오늘은", k=0)
    probs = {each.token: each.prob for each in predictions}
    assert len(probs) == model.info()["tokenizer"]["size"]
    assert sum(probs.values()) == pytest.approx(1)
    assert list(probs.values()) == sorted(probs.values(), reverse=True)
    assert predictions[:10] == model.next("오늘은")
    for text, token, place in [("오늘은", "<EOS>", -1), ("오늘은.", ".", -2)]:
        assert math.log(probs[token]) == pytest.approx(model.score(text, tokens=True).steps[place].log_prob, abs=1e-3)


@pytest.mark.parametrize("tokenizer", TOKENIZERS[1:])
def test_next_reads_a_last_space_as_the_start_of_a_token(tokenizer):
    model = tiny_model(tokenizer)
    after_word = {each.token: each.prob for each in model.next("go", k=0)}
    first, second = model.next("go ", k=2)
    assert "<EOS>" not in [each.token for each in model.next("go ", k=0)]
    assert first.prob / second.prob == pytest.approx(after_word[first.token] / after_word[second.token])


def test_the_commands_print_what_python_returns_without_torch(cli, trained):
    path, profile = trained("korean", tokenizer="sentencepiece"), {"PYTHONPROFILEIMPORTTIME": "1"}
    model = charlm.load(path)
    for arguments, results in [
        (["next", "나는", "-k", 3], model.next("나는", 3)),
        (["sample", "--seed", 1], model.sample(seed=1)),
        (["sample", "--seed", 1, "--regex", ".*다[.]"], model.sample(seed=1, regex=".*다[.]")),
    ]:
        done = cli(*arguments, "-m", os.fspath(path), "--json", env=profile)
        assert list(map(json.loads, done.stdout.splitlines())) == [result.as_json() for result in results]
        assert "torch" not in [line.rpartition("|")[2].strip() for line in done.stderr.splitlines()]
    rows = [line.split("\t") for line in cli("next", "-k", 0, "-m", path).stdout.split("\n")[:-1]]
    assert sum(float(prob) for prob, _ in rows) == pytest.approx(1, abs=1e-4)
