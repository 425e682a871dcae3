"""The probabilities of spans, against enumeration and against a known share of right ones."""

import itertools
import random
from pathlib import Path

import numpy as np
import pytest

import charlm
from charlm.kinds.tagger.network import Search, SpanProbabilities
from charlm.kinds.tagger.schemes import rewritten
from charlm.text.spans import spans_of

FULL = ["O", *(f"{letter}-{label}" for label in "XY" for letter in "BIES")]


def enumerated(states, scores):
    """Each span's probability. A sequence is possible if writing its spans out again gives it back."""
    weights, total = {}, 0.0
    for path in itertools.product(range(len(states)), repeat=len(scores)):
        tags = [states[state] for state in path]
        if rewritten(tags, "BIOES") == tags:
            weight = np.exp(scores[np.arange(len(path)), path].sum(dtype=np.float64))
            total += weight
            for span in spans_of(tags):
                weights[span] = weights.get(span, 0) + weight
    return {span: weight / total for span, weight in weights.items()}


@pytest.mark.parametrize("states", [FULL, FULL[1:], ["S", "E", "O", "B", "I"]], ids=["two labels", "no O", "no label"])
@pytest.mark.parametrize("spread", [1, 40])
def test_forward_backward_gives_the_sums_of_enumeration(states, spread):
    lengths = np.array([3, 1, 4, 2, 3, 3, 4 if len(states) > 5 else 6])
    scores = np.random.default_rng(0).normal(0, spread, (lengths.sum(), len(states))).astype(np.float32)
    ends = lengths.cumsum()
    path = Search(states)(scores, ends - lengths, ends)
    expected = []
    for own, best in zip(np.split(scores, ends[:-1]), np.split(path, ends[:-1]), strict=True):
        probs = enumerated(states, own)
        expected += [probs[span] for span in spans_of([states[state] for state in best])]
    assert len(expected) > 5
    np.testing.assert_allclose(SpanProbabilities(states)(scores, lengths, path), expected, rtol=1e-6)


def test_the_held_out_spans_calibrate_a_network_that_is_too_sure():
    """In training Jordan is always a person, and in validation only seven times in ten."""
    chance = random.Random(0)
    texts = [["saw", "Jordan", "".join(chance.choices("abcdefgh", k=12))] for _ in range(400)]
    labels = ["PER"] * 100 + ["LOC" if number % 10 < 3 else "PER" for number in range(300)]
    rows = [f"saw/O Jordan/B-{label} {tokens[2]}/O\n" for tokens, label in zip(texts, labels, strict=True)]
    Path("train.txt").write_text("".join(rows[:100]) + "in/O Oslo/B-LOC\n")
    Path("valid.txt").write_text("".join(rows[100:]))
    tiny = {"hidden": 8, "embedding": 8, "steps": 40, "lr": 0.03, "seed": 1, "threads": 1}
    charlm.train("train.txt", valid="valid.txt", task="tagger", output="m.safetensors", **tiny)
    (span,) = charlm.load("m.safetensors").tag("saw Jordan abcabcabcabc").spans
    assert (span.label, span.prob) == ("PER", pytest.approx(0.7, abs=0.05))


def test_a_file_from_before_there_were_probabilities_gives_them():
    model = charlm.load(Path(__file__).parents[2] / "formats" / "2" / "tagger.safetensors")
    assert [0.5 < span.prob < 1 for span in model.tag("민수 met otto").spans] == [True, True]
