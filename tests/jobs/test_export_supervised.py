"""Exported classifiers, taggers and translators under Node, against Python. Large random weights hide no mistake."""

from dataclasses import replace

import numpy as np
import pytest
from conftest import CORPORA
from in_node import FRAGMENTS, assert_calls_match, needs_node, odd_texts

import charlm
from charlm.kinds.classifier.config import tensor_shapes
from charlm.kinds.classifier.features import WINDOW, FeatureSettings
from charlm.kinds.tagger import config as tagger_config
from charlm.kinds.tagger.features import shared_keys
from charlm.kinds.tagger.pretokenizer import Pretokenizer
from charlm.kinds.tagger.schemes import Tagset
from charlm.kinds.translator import config as translator_config
from charlm.kinds.translator.vocabulary import Vocabulary
from charlm.layers import CELLS
from charlm.text.cleaning import clean

pytestmark = needs_node

FORMATS = CORPORA.parent / "tests" / "formats"
# Python and Node may differ on the case and the class of a letter that only one of them knows.
PARTS = [each for each in FRAGMENTS if each not in "\U00011db0\U00016ea0"]
MORE_PARTS = "ΟΔΟΣ İı Straße ẞ Ꭰꭰ ǅ ﬁ 𝐀𝐛 ٣ ½ _ 🇩🇰 👩‍👩‍👧 क्ष 각 ไทย Mr. l' n't NA do-lo @ $ % & / : 。 www.a.b/c x@y.zz"
PARTS += MORE_PARTS.split()
CORPUS = [text for text in map(clean, odd_texts(1, 200, [each for each in PARTS if each not in "😀?\0"])) if text]
TEXTS = ["", " ", "😀", "?", *odd_texts(2, 80, PARTS)]
ENCODERS = [
    {"cell": cell, "layers": 1 + number % 2, "bidirectional": number % 3 != 1, "hidden": 5, "embedding": 6}
    for number, cell in enumerate(CELLS)
]


def sample_of(kind, encoder):
    model = charlm.load(FORMATS / "3" / f"{kind}.safetensors")
    return model, replace(model.stored.architecture, **encoder)


def rebuilt(model, shapes, tensors=(), **fields):
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.7, shape).astype(np.float32) for name, shape in shapes.items()}
    return type(model)(replace(model.stored, tensors=weights | dict(tensors), **fields))


@pytest.mark.parametrize(
    ("encoder", "features", "labels"),
    [
        (ENCODERS[0], FeatureSettings(span=12, ngrams=4, jamo=True, one_bag=True), 3),
        (ENCODERS[1], FeatureSettings(span=2, ngrams=2, jamo=False), 300),
        (ENCODERS[2], FeatureSettings(span=1, ngrams=0, jamo=True), 4),
    ],
)
def test_a_classifier_labels_odd_text_as_in_python(encoder, features, labels):
    model, shape = sample_of("classifier", encoder)
    keys = np.unique(features.distinct_keys(CORPUS))
    counted = {"keys": keys, "has_vector": (has_vector := (keys % 3 > 0).astype(np.uint8))}
    fields = {"labels": {f"l{number}": 1 for number in range(labels)}, "multi_label": labels == 4}
    shapes = tensor_shapes(shape, labels, len(keys), int(has_vector.sum()))
    model = rebuilt(model, shapes, counted, architecture=shape, features=features, **fields)
    long = " ".join(CORPUS * 5)[: WINDOW + 500]
    assert_calls_match(model, "classify", [*TEXTS, long, '__label__a,"s ""it"""'], {}, {"min_prob": 0.6})


SPANS = ("O", *(f"{letter}-{label}" for label in ("A", "B-C") for letter in "BIES"))
EXPANSIONS = {"contractions": (("na", "em", "a"), ("go", "g", "o")), "endings": (("-lo", "r", "lo"), ("nt", "n", "t"))}
TAGGERS = [
    (Tagset(SPANS, "BIO"), Pretokenizer(kept=("mr.", "n't", "l'", "s.s", "!?"), attached=("@a", "$0", "0%"))),
    (Tagset(SPANS, "IOB1", "_", suffixed=True, outside="0"), Pretokenizer("words", "&/'", ":", "a0.", **EXPANSIONS)),
    (Tagset(SPANS[1:], "BILOU", bare="IL"), Pretokenizer("characters", spaces=True)),
    (Tagset(SPANS, "IO"), Pretokenizer("fields", **EXPANSIONS)),
    (Tagset(("NOUN", "B", "I-X")), Pretokenizer("words", "", "", spaces=True)),
]


@pytest.mark.parametrize(("encoder", "tagger"), list(zip(ENCODERS[1:], TAGGERS, strict=True)))
def test_a_tagger_cuts_and_tags_odd_text_as_in_python(encoder, tagger):
    (model, shape), (tagset, pretokenizer) = sample_of("tagger", encoder), tagger
    keys = shared_keys([tokens for text in CORPUS if (tokens := pretokenizer.tokenize(text)[0])], looks_ahead=True)
    shapes = tagger_config.weight_shapes(shape, len(keys), len(tagset.states))
    model = rebuilt(model, shapes, {"feature_keys": keys}, architecture=shape, tagset=tagset, pretokenizer=pretokenizer)
    long = ["Yes go. " * 600] if tagger in (TAGGERS[0], TAGGERS[-1]) else []  # several windows, with spans and without
    assert_calls_match(model, "tag", [*TEXTS, *long], {}, {"pretokenized": True}, {"unit": "paragraph"})


@pytest.mark.parametrize(
    ("encoder", "source_kind", "target_kind", "features"),
    [
        (ENCODERS[0], "char", "char", ""),
        (ENCODERS[1], "char", "word", "\tN;PL"),
        (ENCODERS[3], "word", "sentencepiece", "\tV|N"),
        (ENCODERS[5], "sentencepiece", "char", ""),
    ],
)
def test_a_translator_gives_the_outputs_of_python(encoder, source_kind, target_kind, features):
    model, shape = sample_of("translator", encoder)
    lines = [" ".join(text.split()) for text in CORPUS]
    sources = [line + features for line in lines]
    source = Vocabulary.learn(sources, sources, True, source_kind, 330, None, bool(features))
    target = Vocabulary.learn(lines, lines, False, target_kind, 330, None)
    attention = encoder["bidirectional"]
    shapes = translator_config.weight_shapes(shape, attention, source.tokenizer.size, target.tokenizer.size)
    ending = {"output.bias": np.eye(1, target.tokenizer.size, dtype=np.float32)[0] * 2}
    model = rebuilt(model, shapes, ending, architecture=shape, source=source, target=target, attention=attention)
    texts = [text + (features and "\tN;new") for text in ["YES", *TEXTS[2:30]] if not features or text.strip()]
    assert_calls_match(model, "translate", ["", *texts], {}, {"n": 5, "beam": 2, "max_length": 3})


@pytest.mark.parametrize(("kind", "call"), [("classifier", "classify"), ("tagger", "tag"), ("translator", "translate")])
def test_a_trained_file_of_format_2_exports_with_its_own_types_and_refuses_onnx(kind, call, cli, tmp_path):
    path = FORMATS / "2" / f"{kind}.safetensors"
    assert_calls_match(charlm.load(path), call, (FORMATS / "2" / "corpus.txt").read_text("utf-8").split("\n")[:20], {})
    declared = [line for line in (tmp_path / "model.d.mts").read_text().split("\n") if "declare function" in line]
    assert [line.split()[3].partition("(")[0] for line in declared] == [call]
    assert ".js or .html" in cli("export", "-m", path, "-o", "model.onnx", status=1).stderr
