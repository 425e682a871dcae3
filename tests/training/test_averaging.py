"""A run of several passes over words or a list ends with the calibrated average of its late weights."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from runs import FIXED, MODEL, NAMES, Run, assert_same_weights

import charlm
from charlm import LanguageModel
from charlm.kinds.language.dataset import LanguageDataset
from charlm.kinds.language.validation import Validator
from charlm.training.events import ignore
from charlm.training.options import TrainOptions
from charlm.training.task import Sources
from charlm.training.weights import Weights

# Over four passes, so the rate never falls.
AVERAGED = FIXED | {"steps": 100, "batch_size": 80}


def test_the_model_has_the_mean_of_the_late_weights(monkeypatch):
    after, update = {}, Weights.update

    def watched(weights, step, *rest):
        update(weights, step, *rest)
        after[step] = weights.by_name["embedding"].detach().numpy().copy()

    monkeypatch.setattr(Weights, "update", watched)
    run = Run(**AVERAGED)
    assert (run.training["averaging"], run.training["best_step"]) == (1, 100)
    mean = np.mean([after[step] for step in range(64, 100, 4)], axis=0)
    np.testing.assert_allclose(run.model.stored.tensors["embedding"], mean, rtol=1e-3, atol=1e-5)
    assert np.abs(after[99] - mean).max() > 0.02


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_run_stopped_while_it_averages_goes_on_to_the_same_weights(trained):
    assert Run(stop_at=82, output=MODEL, **AVERAGED).interrupted
    Run(output=MODEL, resume=True)
    assert_same_weights(MODEL, trained("names", **AVERAGED))


@pytest.mark.parametrize("factor", [0.7, 1.2])
def test_calibration_undoes_a_wrong_scale(trained, factor):
    stored = charlm.load(trained("names", **AVERAGED)).stored
    corpus = LanguageDataset.read(Sources([NAMES]), TrainOptions(), None, ignore)
    right = stored.tensors["output_weight"]
    wrong = replace(stored, tensors={**stored.tensors, "output_weight": right * factor})
    mended = Validator(corpus, 1).calibrated(wrong)
    # The fit is a parabola through three scales, so it is only near the best.
    assert mended.tensors["output_weight"].std() == pytest.approx(right.std(), rel=0.1)
    best, before, after = (
        sum(score.log_prob for score in LanguageModel(each).score(corpus.valid_texts))
        for each in (stored, wrong, mended)
    )
    assert after - before > (best - before) / 2 > 0
