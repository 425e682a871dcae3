"""Sampling under --suffix, --contains, --min-length and --regex."""

import re
from statistics import mean

import pytest
from tiny_alphabet import LONGEST, distance, exact_distribution, noise, normalized, tiny_model

import charlm

DRAWS = 3000


def steered(model, n, **options):
    return model.sample(n, **{"seed": 1, "threads": 1} | options)


def meets(text, prompt="", suffix="", contains="", regex="(?s).*", min_length=0, max_length=10_000, **_):
    return bool(
        text.startswith(prompt)
        and text.endswith(suffix)
        and contains in text
        and re.fullmatch(regex, text)
        and min_length <= len(text) - len(prompt) <= max_length
    )


@pytest.mark.parametrize(
    ("tokenizer", "constraints", "settings"),
    [
        ("char", {"suffix": "cb"}, {}),
        ("char", {"contains": "bac"}, {}),
        ("char", {"min_length": 5}, {}),
        ("char", {"regex": "a.?|(b|ca)+c"}, {}),
        ("char", {"prompt": "b", "suffix": "a", "contains": "c", "min_length": 2, "max_length": 4}, {}),
        ("char", {"suffix": "c"}, {"temperature": 0.7, "top_k": 3}),
        ("word", {"suffix": "d ox", "max_length": 20}, {}),
        ("word", {"prompt": "go g", "contains": "x", "min_length": 8, "max_length": 16}, {}),
    ],
    ids=str,
)
def test_samples_follow_the_exact_conditional_distribution(tokenizer, constraints, settings):
    constraints = {"max_length": LONGEST} | constraints
    everything = exact_distribution(tokenizer, **settings)
    expected = normalized({text: prob for text, prob in everything.items() if meets(text, **constraints)})
    texts = [sample.text for sample in steered(tiny_model(tokenizer), DRAWS, **constraints, **settings)]
    measured, ideal = distance(texts, expected), noise(expected, DRAWS)
    print(f"\n{constraints | settings}: distance {measured:.3f}; independent draws {ideal:.3f}")
    assert all(meets(text, **constraints) for text in texts)
    assert measured < ideal + 0.03


@pytest.mark.parametrize("tokenizer", ["char", "sentencepiece"])
def test_names_look_like_the_models_own_that_end_so(trained, tokenizer):
    model = charlm.load(trained("names", tokenizer=tokenizer))
    own = [sample for sample in model.sample(8000, seed=1) if sample.text.endswith("ia")]
    samples = steered(model, 400, suffix="ia")
    assert mean(len(each.text) for each in samples) == pytest.approx(mean(len(each.text) for each in own), rel=0.1)
    assert mean(each.log_prob for each in samples) == pytest.approx(mean(each.log_prob for each in own), rel=0.1)


@pytest.mark.parametrize("temperature", [1, 0.05])
def test_a_rare_suffix_gives_short_novel_names(trained, temperature):
    model = charlm.load(trained("names", tokenizer="char"))
    samples = steered(model, 100, suffix="qux", novel=True, temperature=temperature)
    assert len({sample.text for sample in samples if sample.text.endswith("qux") and sample.novel}) == 100
    assert mean(len(sample.text) for sample in samples) < 11
    assert [sample.log_prob for sample in samples] == pytest.approx(
        [score.log_prob for score in model.score([sample.text for sample in samples])], abs=1e-3
    )


@pytest.mark.parametrize("tokenizer", ["char", "word", "sentencepiece"])
def test_constraints_combine_on_korean(trained, tokenizer):
    model = charlm.load(trained("korean", tokenizer=tokenizer))
    options = {"prompt": "나는 ", "suffix": "다.", "contains": "학교", "regex": "^[가-힣 ]+[.]$", "min_length": 12}
    samples = steered(model, 10, novel=True, **options)
    assert len({sample.text for sample in samples}) == 10
    assert all(meets(sample.text, **options) and sample.finish == "eos" and sample.novel for sample in samples)


def test_byte_pieces_spell_characters_that_have_no_piece(trained):
    model = charlm.load(trained("korean", tokenizer="sentencepiece"))
    samples = steered(model, 5, regex="..[😀-😏]", contains="뷁", min_length=3, max_length=3)
    assert [meets(sample.text, regex="..[😀-😏]", contains="뷁") for sample in samples] == [True] * 5


def test_decomposed_constraints_are_composed(trained):
    model = charlm.load(trained("korean", tokenizer="char"))
    decomposed = "\u1103\u1161"
    assert steered(model, 3, suffix=decomposed, regex=".*" + decomposed) == steered(model, 3, suffix="다", regex=".*다")


def test_paragraphs_can_hold_line_breaks():
    corpus = ["A:\nyes, yes.", "B:\nno.\nno!", "A:\nno, yes!", "B:\nyes."] * 10
    model = charlm.train(texts=corpus, unit="paragraph", tokenizer="word", hidden=8, steps=5, seed=1, threads=1)
    samples = steered(model, 5, regex=r"A:\n.*", suffix="no!")
    assert [meets(sample.text, regex=r"A:\n.*", suffix="no!") for sample in samples] == [True] * 5


def test_temperature_zero_gives_the_likeliest_text():
    endings = {text: prob for text, prob in exact_distribution().items() if text.endswith("cb")}
    assert [sample.text for sample in tiny_model().sample(suffix="cb", temperature=0)] == [
        max(endings, key=endings.get)
    ]


@pytest.mark.parametrize("regex", ["(?s).{2,60}?", "^a[^c]{0,40}$|^c$", "a|ab", "(?i)A{2}\\w?", ""])
def test_patterns_match_as_in_python(regex):
    texts = {
        sample.text for sample in steered(tiny_model(), 300, regex=regex, max_length=2, temperature=100, exact=True)
    }
    assert texts == {text for text in exact_distribution() if meets(text, regex=regex, max_length=2)}


def test_a_filter_gives_way_to_a_constraint():
    assert [sample.text for sample in steered(tiny_model(), 2, regex="cbacba", top_k=1)] == ["cbacba"] * 2


def test_a_minimum_past_the_usual_limit_raises_the_limit():
    assert len(steered(tiny_model(), 1, min_length=250)[0].text) >= 250


@pytest.mark.parametrize(
    "options",
    [
        {"suffix": "z"},
        {"suffix": "abc", "max_length": 2},
        {"regex": "a.*", "prompt": "b"},
        {"regex": ".*a", "suffix": "b"},
        {"regex": "a{3}", "min_length": 4},
    ],
    ids=str,
)
def test_no_text_exists(options):
    assert steered(tiny_model(), 3, **options) == []


def test_every_text_of_a_small_set_is_found_and_the_shortfall_is_reported(cli, trained):
    path = trained("names", tokenizer="char")
    done = cli("sample", "-m", path, "--regex", "(mar|zzzzzz|xq)[qx]o", "--novel", "--seed", 1, status=3)
    assert sorted(done.stdout.split()) == [start + end for start in ("mar", "xq", "zzzzzz") for end in ("qo", "xo")]
    assert "only 6 of 10" in done.stderr
    assert "does not know '한'" in cli("sample", "-m", path, "--suffix", "한", status=3).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regex": "a)(b"}, "not a valid pattern"),
        ({"regex": r"(a)\1"}, "not supported"),
        ({"regex": "(?=a)a"}, "not supported"),
        ({"regex": "a$b"}, "never match"),
        ({"regex": "\ud800"}, "not valid Unicode"),
        ({"regex": "[ab]*a[ab]{40}"}, "too large"),
        ({"regex": "a" * 200_000}, "over the limit"),
        ({"contains": "a" * 2000}, "over the limit"),
        ({"min_length": 10**7}, "too large"),
        ({"min_length": 5, "max_length": 4}, "over --max-length"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(charlm.CharlmError, match=message):
        steered(tiny_model(), 1, **options)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("regex", ["[a~~b]", "[a-c&&b]", "[+--]|a", "a{,2}", "[]a]"])
def test_characters_that_other_engines_take_for_operators_have_pythons_meaning(regex):
    texts = {
        sample.text for sample in steered(tiny_model(), 200, regex=regex, max_length=2, temperature=100, exact=True)
    }
    assert texts == {text for text in exact_distribution() if meets(text, regex=regex, max_length=2)}


@pytest.mark.parametrize(
    ("regex", "name"), [("a*+", "possessive"), ("a{1, 2}", "a space in"), ("[[:alpha:]]", "POSIX")]
)
def test_what_would_silently_differ_from_python_is_refused_by_name(regex, name):
    with pytest.raises(charlm.CharlmError, match=name):
        tiny_model().sample(regex=regex)
