"""The tagger, from training to the shell."""

import json
import pickle
import random
import shlex
import textwrap
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from seqeval import metrics

import charlm
from charlm import CharlmError
from charlm.kinds.tagger.features import features_of
from charlm.kinds.tagger.model import Tagger
from charlm.kinds.tagger.network import TaggerNetwork
from charlm.kinds.tagger.schemes import rewritten
from charlm.kinds.tagger.torch_network import TrainableTagger
from charlm.layers import CELLS
from charlm.text.files import Reading
from charlm.text.tagged import read_tagged

CORPUS = Path(__file__).parents[3] / "corpora" / "entities.conll"
SENTENCES = list(read_tagged(CORPUS, Reading()))
TINY = {"hidden": 12, "embedding": 12, "steps": 60}


def train(sentences, output="tagger.safetensors", **options):
    texts, tags = zip(*sentences, strict=True)
    return charlm.train(texts=texts, tags=tags, task="tagger", output=output, seed=1, threads=1, **options)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """What the docs' first command makes."""
    output = tmp_path_factory.mktemp("tagger") / "entities.safetensors"
    charlm.train(CORPUS, task="tagger", output=output, seed=1, threads=1)
    return output


@pytest.fixture(scope="module")
def model(path):
    return charlm.load(path)


def test_names_that_it_has_never_met_get_exact_offsets(model):
    text = "😀  Zoe\u0308 Ashworth  moved to\tReykjavik after the war."
    result = model.tag(text)
    assert result.text == text
    assert [(text[span.start : span.end], span.label) for span in result.spans] == [
        ("Zoe\u0308 Ashworth", "PER"),
        ("Reykjavik", "LOC"),
    ]
    assert all(span.text == text[span.start : span.end] for span in result.spans)


def test_a_paragraph_is_tagged_as_its_sentences_are_however_it_is_wrapped(cli, path, model):
    sentences = ["Vera Olsen moved to New York after the war.", "Teddy bears are on sale.", "We met in Oslo."] * 150
    expected = [(span.text, span.label, span.prob) for result in model.tag(sentences) for span in result.spans]
    paragraph = textwrap.fill(" ".join(sentences), 27)
    Path("book.txt").write_text(f"\n{paragraph}\n\n\nThe end.\n")
    printed = cli("tag", "-m", path, "--unit", "paragraph", "--json", "-f", "book.txt").stdout
    first, last = map(json.loads, printed.splitlines())
    assert first == model.tag(paragraph, unit="paragraph").as_json() and last["text"] == "The end."
    found = [(paragraph[span["start"] : span["end"]], span["label"], span["prob"]) for span in first["spans"]]
    assert any("\n" in text for text, _, _ in found)
    assert [(text.replace("\n", " "), label, pytest.approx(prob)) for text, label, prob in found] == expected


def test_only_later_words_tell_a_name_from_a_toy():
    name, toy = "He said Teddy Roosevelt was here", "He said Teddy bears are cheap"
    sentences = [(name, "O O B-PER I-PER O O"), (toy, "O O O O O O")] * 20
    both = train(sentences, "both.safetensors", **TINY | {"steps": 150})
    assert [result.tags[2] for result in both.tag([name, toy])] == ["B-PER", "O"]

    # The search for possible spans would pass a later I-PER back, so here only Teddy has a tag to tell.
    sentences = [(name, "O O NAME O O O"), (toy, "O O TOY O O O")] * 20
    for bidirectional, right in ((True, 2), (False, 1)):
        model = train(sentences, overwrite=True, bidirectional=bidirectional, **TINY | {"steps": 150})
        assert (model.tag(name).tags[2] == "NAME") + (model.tag(toy).tags[2] == "TOY") == right


def test_spelling_tags_new_words_in_any_script():
    chance = random.Random(0)
    endings = {"했다": "VERB", "에서": "PLACE", "ly": "ADV", "ung": "NOUN"}

    def sentence():
        chosen = chance.choices(list(endings), k=5)
        return ["".join(chance.choices("abc가나다", k=6)) + each for each in chosen], [endings[each] for each in chosen]

    model = train([sentence() for _ in range(200)], **TINY)
    texts, tags = zip(*(sentence() for _ in range(50)), strict=True)
    evaluation = model.evaluate(texts=texts, tags=tags)
    assert evaluation.accuracy > 98 and evaluation.f1 is None and not model.tag("ably").spans


@pytest.mark.parametrize("scheme", ["BIO", "IOB1", "BIOES"])
def test_a_poor_model_gives_possible_tags_and_the_figures_of_seqeval(scheme):
    sentences = [(tokens, rewritten(tags, scheme)) for tokens, tags in [*SENTENCES, (["Ada", "Omar"], ["B-PER"] * 2)]]
    texts, answers = map(list, zip(*sentences, strict=True))
    poor = train(sentences, valid=CORPUS, **TINY | {"steps": 0}).stored
    noise = np.random.default_rng(0)
    noisy = {
        name: noise.normal(size=poor.tensors[name].shape).astype(np.float32) for name in ("features", "output.weight")
    }
    model = Tagger(replace(poor, tensors={**poor.tensors, **noisy}))
    given = [result.tags for result in model.tag(texts)]
    assert all(rewritten(tags, scheme) == tags for tags in given) and model.info()["scheme"] == scheme

    evaluation = model.evaluate(texts=texts, tags=answers)
    for name, figure in evaluation.figures().items():
        assert 0 < figure < 100
        assert figure == pytest.approx(100 * getattr(metrics, f"{name}_score")(answers, given))
    assert [*evaluation.figures()] == ["accuracy", "precision", "recall", "f1"] and evaluation.examples == len(texts)


@pytest.mark.parametrize("cell", CELLS)
def test_every_cell_learns_in_two_layers_and_numpy_agrees_with_torch(cell):
    model = train(SENTENCES[:60], cell=cell, layers=2, **TINY)
    assert model.stored.curve[-1].train_loss < model.stored.curve[0].train_loss
    twin, sentences = TrainableTagger(model.stored), [tokens for tokens, _ in SENTENCES[-5:]]
    for name, weight in twin.named_parameters():
        weight.data = torch.tensor(model.stored.tensors[name])
    network = TaggerNetwork(model.stored)
    inputs, lengths = network.inputs(sentences)
    expected = twin(torch.from_numpy(inputs), lengths, lambda values: values).detach().numpy()
    np.testing.assert_allclose(network.scores(sentences, 1), expected, atol=1e-4)
    inspection = model.inspect("Ada was here.")
    assert inspection.tags == model.tag("Ada was here.").tags
    assert [layer.state.shape for layer in inspection.layers] == [(4, 12)] * 4


def test_no_result_depends_on_its_neighbours_or_on_how_it_is_given(model):
    texts = ["", *(" ".join(tokens) for tokens, _ in SENTENCES[:40]), "  "]
    together = model.tag(iter(texts), pretokenized=True)
    assert together == [model.tag(text, pretokenized=True) for text in texts]
    assert together[:-1] == pickle.loads(pickle.dumps(model)).tag([text.split() for text in texts[:-1]])
    for wrong in (None, 3, b"Ada", [None], [["Ada", 1]], "\ud800"):
        with pytest.raises(CharlmError):
            model.tag(wrong)


def test_a_very_long_sentence_is_learnt_and_tagged_in_pieces():
    tokens, tags = ["New", "York", "is"] * 900, ["B-LOC", "I-LOC", "O"] * 900
    model = train([(tokens, tags)], **TINY)
    assert model.tag([tokens])[0].tags == tags


def test_init_keeps_what_it_knew_and_learns_a_new_label(path, model):
    days = [
        (f"{name} left on {day} .", "B-PER O O B-DAY O") for name in ("Ada", "Omar") for day in ("Monday", "Friday")
    ]
    with pytest.raises(CharlmError, match=r"'LOC', 'ORG'.*--drop-labels"):
        train(days, init=path, steps=0)
    dropped = train(days, "dropped.safetensors", init=path, steps=0, drop_labels=True)
    assert (
        dropped.labels == ["PER", "DAY"] and dropped.tag("Vera Olsen flew.").tags == model.tag("Vera Olsen flew.").tags
    )
    unchanged = train(days + SENTENCES[:40], "unchanged.safetensors", init=path, steps=0)
    assert unchanged.tag("Vera Olsen flew to Peru.").tags == model.tag("Vera Olsen flew to Peru.").tags
    tuned = train(days * 5 + SENTENCES[:40], init=path, steps=150)
    assert tuned.labels == [*model.labels, "DAY"]
    assert [span.label for span in tuned.tag("Vera left on Friday .").spans] == ["PER", "DAY"]
    assert train([("a b", "DET NOUN")], "other.safetensors", init=path, steps=1, drop_labels=True).labels == [
        "DET",
        "NOUN",
    ]


SECRETS = ["zqx7-kettle", "jo.vance@mailbox.org", "@quill_77", "Wrenfield", "o'qx"]


def leaks(file):
    """The secrets that a file spells out, or has a key for: the word's own, or that of a pair with it."""
    data, keys = Path(file).read_bytes().lower(), charlm.load(file).stored.tensors["feature_keys"]
    features = features_of([SECRETS])
    known = np.isin(np.hstack([features.of_words[:, :2], features.of_tokens[:, 1:]]), keys).any(axis=1)
    return [word for word, has_key in zip(SECRETS, known, strict=True) if has_key or word.lower().encode() in data]


def test_a_file_keeps_no_word_that_only_one_example_has():
    once = (SECRETS * 60, ["O"] * 300)  # long enough to be learnt in two pieces
    short = (SECRETS * 2, ["O"] * 10)
    for planted in ([once], [short], [short, short]):
        train(SENTENCES[:20] + planted, overwrite=True, **TINY | {"steps": 1})
        assert leaks("tagger.safetensors") == []

    shared = train([*SENTENCES[:20], once, short], overwrite=True, **TINY | {"steps": 1})
    assert leaks("tagger.safetensors") == SECRETS
    # Such a file stands for one of format 2, which had every word.
    Tagger(replace(shared.stored, training={})).save("old.safetensors")
    train([*SENTENCES[:20], short], overwrite=True, init="old.safetensors", steps=1)
    assert leaks("tagger.safetensors") == []


@pytest.mark.parametrize("recase", [str.lower, str.upper])
def test_known_names_are_found_in_another_letter_case(model, recase):
    texts, tags = zip(*SENTENCES, strict=True)
    assert model.evaluate(texts=[list(map(recase, tokens)) for tokens in texts], tags=tags).f1 > 85


def test_evaluate_reads_the_answers_in_the_scheme_of_the_model(model):
    texts, tags = zip(*SENTENCES, strict=True)
    expected = model.evaluate(texts=texts, tags=tags).figures()
    for scheme in ("IOB1", "BILOU"):
        assert model.evaluate(texts=texts, tags=[rewritten(each, scheme) for each in tags]).figures() == expected


def write_offsets(file, marked):
    """Each text has one span, between [ and ]."""
    records = (
        {"text": text.replace("[", "").replace("]", ""), "label": [[text.index("["), text.index("]") - 1, "LOC"]]}
        for text in marked
    )
    Path(file).write_text("\n".join(map(json.dumps, records)))


@pytest.mark.parametrize("form", ["{} saw [{}], not Rome-on-Sea.", "{}는 [{}]에 갔다."])
def test_offsets_are_learnt_so_that_raw_text_gives_them_back(form):
    marked = [form.format(who, town) for who in ("Ada", "Omar", "민수") for town in ("Oslo", "Saint-Lô", "서울")]
    write_offsets("spans.jsonl", marked)
    model = charlm.train("spans.jsonl", task="tagger", seed=1, threads=1, **TINY | {"steps": 200})
    text = marked[1].replace("[", "").replace("]", "")
    assert [span.text for span in model.tag(text).spans] == ["Saint-Lô"]
    assert model.evaluate("spans.jsonl").f1 == 100


def test_evaluate_gives_no_credit_for_a_span_that_raw_text_cannot_give(model):
    write_offsets("spans.jsonl", ["We met in [Oslo] today.", "We met in [Oslo]today."])
    assert model.evaluate("spans.jsonl").recall == 50


def test_the_advice_for_integer_tags_and_for_two_columns_of_them_succeeds(cli):
    Path("data.jsonl").write_text(json.dumps({"tokens": ["in", "Oslo"], "pos_tags": [4, 5], "ner_tags": [0, 1]}))
    Path("names.txt").write_text("O\nB-LOC\n")
    advice = cli("train", "data.jsonl", "--task", "tagger", status=1).stderr.rpartition(": charlm ")[2]
    assert "--tag-names" in cli(*shlex.split(advice), status=1).stderr
    assert "in/O Oslo/B-LOC" in cli(*shlex.split(advice), "--tag-names", "names.txt", "--steps", 1).stderr
    evaluate = "evaluate", "data.jsonl", "--label-column", "ner_tags"
    assert "--tag-names" in cli(*evaluate, status=1).stderr
    assert "f1=" in cli(*evaluate, "--tag-names", "names.txt").stdout


def test_a_corpus_with_nothing_to_learn_is_refused():
    with pytest.raises(CharlmError, match=r"Every token has the tag 'O'.*--label-column"):
        train([("a b", "O O")])
    Path("reviews.tsv").write_text("I liked it a lot\tgood\nIt was much too long\tbad\n")
    with pytest.raises(CharlmError, match="whole texts"):
        charlm.train("reviews.tsv", task="tagger")
    with pytest.raises(CharlmError, match="limit of 4,096 tags"):
        train([(["a"], [str(number)]) for number in range(5000)])


@pytest.mark.parametrize(
    ("section", "damage"),
    [
        ("tagset", {"states": ("O",)}),
        ("tagset", {"scheme": "XYZ"}),
        ("pretokenizer", {"kept": (1,)}),
        ("pretokenizer", {"mode": ""}),
    ],
)
def test_a_damaged_file_is_refused(model, section, damage):
    broken = pickle.loads(pickle.dumps(model))
    broken.stored = replace(model.stored, **{section: replace(getattr(model.stored, section), **damage)})
    broken.save("broken.safetensors")
    with pytest.raises(CharlmError, match="damaged"):
        charlm.load("broken.safetensors")


def test_the_command_in_a_pipe(cli, path):
    lines = "Teddy Roosevelt was here.\n\nTeddy bears are on sale\n"
    assert cli("tag", "-m", path, stdin=lines).stdout == (
        "Teddy/B-PER Roosevelt/I-PER was/O here/O ./O\n\nTeddy/O bears/O are/O on/O sale/O\n"
    )
    assert json.loads(cli("tag", "-m", path, "We met in Oslo today.", "--json", "--pretokenized").stdout) == {
        "text": "We met in Oslo today.",
        "tokens": ["We", "met", "in", "Oslo", "today."],
        "tags": ["O", "O", "O", "B-LOC", "O"],
        "spans": [{"start": 10, "end": 14, "label": "LOC", "text": "Oslo", "prob": pytest.approx(0.9, abs=0.1)}],
    }
    assert (
        "accuracy=100.00" in cli("evaluate", "-", "-m", path, stdin=cli("tag", "-m", path, stdin=lines).stdout).stdout
    )
    columns = cli("tag", "-m", path, "--format", "conll", stdin=lines).stdout
    assert columns.startswith("Teddy\tB-PER\nRoosevelt\tI-PER\n")
    figures = json.loads(cli("evaluate", "-", "-m", path, "--json", stdin=columns).stdout)
    assert figures.pop("by_label")["PER"]["support"] == 1
    assert figures == {"file": "stdin", "examples": 2, "accuracy": 100, "precision": 100, "recall": 100, "f1": 100}
