"""A user's program, which `.ci/run source` gives to mypy. It is never run.

`assert_type` holds what mypy must know. Each `type: ignore` marks a mistake that it must catch, because strict mode
fails on an ignore that is not needed.
"""

from pathlib import Path
from typing import assert_type

import charlm


def the_task_decides_the_class(task: str) -> None:
    assert_type(charlm.train("names.txt", time="30s", output="x", seed=None), charlm.LanguageModel)
    assert_type(charlm.train([Path("a.csv")], task="classifier", column=2, time=30), charlm.Classifier)
    assert_type(charlm.train(task="classifier", texts=["good", "bad"], labels=[1, 0]), charlm.Classifier)
    assert_type(charlm.train(task="tagger", texts=[["Ann"]], tags=[["B-PER"]]), charlm.Tagger)
    assert_type(charlm.train("from.txt", task="translator", target_file=Path("to.txt")), charlm.Translator)
    assert_type(charlm.load("x", task="tagger"), charlm.Tagger)
    for model in charlm.load("x"), charlm.train("names.txt", task=task):
        assert_type(model, charlm.LanguageModel | charlm.Classifier | charlm.Tagger | charlm.Translator)


def results_have_types(tagger: charlm.Tagger, translator: charlm.Translator) -> None:
    model = charlm.load("x", task="language-model")
    assert_type(model.sample(3)[0].text, str)
    assert_type(model.sample(exclude=["a"], unlike="names.txt", label=1, top_k=None), list[charlm.Sample])
    assert_type(model.score("emma", tokens=True), charlm.Score)
    assert_type(model.score(["emma"]), list[charlm.Score])
    assert_type(model.advance(model.start(threads=1), "e"), tuple[float, charlm.TextState])
    assert_type(model.inspect("emma"), charlm.Inspection)
    assert_type(tagger.tag("Ann", pretokenized=True).spans[0], charlm.Span)
    assert_type(tagger.evaluate(texts=["Ann"], tags=["B-PER"]), charlm.Evaluation)
    assert_type(translator.translate("a", beam=2).hyps[0], charlm.Hypothesis)
    assert_type(charlm.classify(charlm.load("x"), "a", min_prob=0.5), charlm.Classified)
    assert_type(charlm.compare("names.txt", cells=["gru"], time="5s"), list[charlm.Compared])
    assert_type(next(charlm.filter(charlm.load("x"), ["a"], keep=1)), str)


def mistakes_are_caught(model: charlm.LanguageModel) -> None:
    charlm.train("names.txt", hiden=8)  # type: ignore[call-overload]
    charlm.compare("names.txt", cell="gru")  # type: ignore[call-arg]
    charlm.export(model, "x.js", overwite=True)  # type: ignore[call-arg]
    charlm.trian("names.txt")  # type: ignore[attr-defined]
    charlm.load("x").sample()  # type: ignore[union-attr]
    model.sample(3, temprature=0.8)  # type: ignore[call-arg]
    model.sample(3, temperature="low")  # type: ignore[arg-type]
    model.score("emma", temperature=1)  # type: ignore[call-overload]
