"""The Python API, and the options that it refuses."""

import inspect
import json
import math
import shutil
import subprocess
import sys
import textwrap
import typing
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
SAVED = Path(__file__).parent / "formats" / "3"
KINDS = {
    "language-model": ("char", charlm.LanguageModel),
    "classifier": ("classifier", charlm.Classifier),
    "tagger": ("tagger", charlm.Tagger),
    "translator": ("translator", charlm.Translator),
}
METHODS = "score perplexity sample next complete correct start advance finish "
METHODS += "classify tag translate evaluate inspect info save"
FUNCTIONS = "train load audit classify compare export filter format_scores gradients outliers rerank"
CALLS = [getattr(charlm, name) for name in FUNCTIONS.split()]
CALLS += dict.fromkeys(
    getattr(kind, name) for _, kind in KINDS.values() for name in METHODS.split() if hasattr(kind, name)
)


def saved(name):
    return SAVED / f"{name}.safetensors"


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
    assert loaded.info() | {"corpus_file": None} == model.info() | {"corpus_file": None}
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
    Path("valid.txt").write_text("abab\nba\n" * 10)
    texts = ["a" * n + "b" * m for n in range(2, 9) for m in range(2, 9)]  # a repeated line would count in validation
    model = charlm.train(texts=texts, valid="valid.txt", steps=100, lr=0.02, **TINY)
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


@pytest.mark.parametrize("task", KINDS)
def test_load_gives_the_kind_that_task_names_and_refuses_another(task):
    for other, (name, kind) in KINDS.items():
        if other == task:
            assert type(charlm.load(saved(name), task=task)) is type(charlm.load(saved(name))) is kind
        else:
            with pytest.raises(charlm.CharlmError, match=f"not a {task.replace('-', ' ')}"):
                charlm.load(saved(name), task=task)


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__qualname__)
def test_help_describes_every_keyword_and_ends_in_an_example_that_runs(call):
    description, example = inspect.getdoc(call).split("\n\nExample:\n")
    for name, parameter in inspect.signature(call).parameters.items():
        assert parameter.kind != parameter.VAR_KEYWORD
        assert parameter.default is parameter.empty or f"    {name}: " in description or f"`{name}`" in description
    program = compile(textwrap.dedent(example), call.__qualname__, "exec")
    if call not in (charlm.train, charlm.compare):  # these two would take minutes
        models = {task.replace("language-", ""): charlm.load(saved(name)) for task, (name, _) in KINDS.items()}
        models["model"].save("names.safetensors")
        shutil.copy(SAVED / "corpus.txt", "test.txt")
        exec(program, {"charlm": charlm, **models})


def test_the_signature_gives_each_keyword_its_type_and_default():
    parameters = inspect.signature(charlm.load(saved("char")).sample).parameters
    assert (parameters["temperature"].default, parameters["temperature"].annotation) == (1.0, float)
    assert parameters["n"].kind == inspect.Parameter.POSITIONAL_OR_KEYWORD
    assert inspect.signature(charlm.train).parameters["time"].annotation == str | float | None
    assert "`ngrams=False` or `fingerprints=False`" in charlm.train.__doc__


def test_every_type_that_a_public_call_returns_is_exported():
    public, seen = {name: getattr(charlm, name) for name in charlm.__all__}, set()

    def check(kind):
        for argument in typing.get_args(kind):
            check(argument)
        if inspect.isclass(kind) and kind.__module__.startswith("charlm") and kind not in seen:
            seen.add(kind)
            assert public.get(kind.__name__) is kind
            if kind is not charlm.TextState:  # which is opaque
                for name, hint in inspect.get_annotations(kind).items():
                    check(None if name.startswith("_") else hint)

    for call in CALLS:
        returned = inspect.signature(call).return_annotation
        check(eval(returned, public) if isinstance(returned, str) else returned)
    assert {charlm.Tagger, charlm.Span, charlm.Hypothesis, charlm.LayerTrace, charlm.Confusion} <= seen


def test_scoring_imports_neither_the_static_types_nor_another_kind():
    program = f"import charlm, sys; charlm.load({str(saved('char'))!r}).score('a'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "charlm.kinds.language.model" in modules
    assert not {"charlm.keywords", "charlm.kinds.tagger", "torch"} & set(modules)


def test_a_column_or_a_label_may_be_an_integer():
    Path("rows.csv").write_text("stars,text\n" + "".join(f"{n % 2},{'ab' * (n + 1)}\n" for n in range(12)))
    model = charlm.train("rows.csv", column=2, label_column=1, steps=1, **TINY)
    assert sorted(model.labels) == ["0", "1"]
    assert model.score("ab", label=1) == model.score("ab", label="1") != model.score("ab", label=0)


@pytest.mark.parametrize(
    "arguments",
    [
        ["info"],
        ["inspect", "a", "--json"],
        ["classify", "a"],
        ["evaluate", "labelled.csv", "--column", "text", "--label-column", "label"],
        ["gradients", "corpus.txt", "--distance", "2"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_command_notes_a_missing_corpus_file(arguments, cli):
    for name in ("labelled.safetensors", "labelled.csv", "corpus.txt"):
        shutil.copy(SAVED / name, name)
    assert cli(*arguments, "-m", "labelled.safetensors").stderr.count("is not there") == 1
    assert "is not there" not in cli(*arguments, "-m", saved("labelled")).stderr


def test_the_command_classifies_a_cell_of_several_lines_as_python_does(cli):
    texts = [f"{'a' * n}\n{'b' * n}" for n in range(1, 13)]
    Path("rows.csv").write_text("label,text\n" + "".join(f'{n % 2},"{text}"\n' for n, text in enumerate(texts)))
    model = charlm.train(
        "rows.csv", column="text", label_column="label", unit="paragraph", steps=1, output="m.safetensors", **TINY
    )
    lines = cli("classify", "-m", "m.safetensors", "-f", "rows.csv", "--column", "text", "--json").stdout.splitlines()
    for given, wanted in zip(map(json.loads, lines), model.classify(texts), strict=True):
        assert (given["text"], given["probs"]) == (wanted.text, pytest.approx(wanted.probs))


def test_train_help_starts_with_the_flags_that_most_people_need(cli):
    flags = [
        line.removeprefix("  -o,").split()[0]
        for line in cli("train", "--help").stdout.splitlines()
        if line.startswith("  -")
    ]
    assert flags[:5] == ["--task", "--time", "--output", "--column", "--tokenizer"]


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
        lambda model: charlm.load(saved("char"), task="parser"),
        lambda model: charlm.load(saved("tagger")).evaluate(texts=["a"], labels=["b"]),
        lambda model: model.score("a", label=True),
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
