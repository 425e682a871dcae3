"""Long-range agreement: the benchmark's sentences, and the default cell that learns them."""

from collections import Counter

import charlm
from benchmarks.agreement import RECIPE, accuracy, as_transcript
from benchmarks.agreement_sentences import GAPS, Sentences


def test_test_sentences_are_new_and_only_the_subject_tells_the_verb():
    sentences = Sentences(20, seed=1)
    seen = {sentence.rpartition(", ")[0] for sentence in sentences.corpus(3000, range(2, 4))}
    assert list(sentences.tests) == list(range(2, 31))
    for gap, pairs in sentences.tests.items():
        verbs = {"was": Counter(), "were": Counter()}
        for good, bad in pairs:
            subject, clause, ending = good.split(", ")
            right, wrong = ("were", "was") if subject.endswith("s") else ("was", "were")
            assert len(clause.split()) == gap
            assert ending.split()[0] == right
            assert bad == f"{subject}, {clause}, {ending.replace(right, wrong)}"
            assert f"{subject}, {clause}" not in seen
            verbs[right][clause] += 1
        assert verbs["was"] == verbs["were"]


def test_the_default_cell_picks_the_verb_across_every_gap():
    sentences = Sentences(20, seed=1)
    model = charlm.train(texts=sentences.corpus(30_000, GAPS), seed=1, **RECIPE)
    assert min(accuracy(model, sentences.tests[gap]) for gap in GAPS) >= 0.95


def test_blimp_sentences_take_the_form_of_transcripts():
    assert as_transcript("The t-shirt hasn't hurt Alan.") == "THE T SHIRT HASN'T HURT ALAN"
