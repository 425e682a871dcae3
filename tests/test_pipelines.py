"""Models and their results in other people's programs."""

import copy
import pickle
import re
from pathlib import Path

import pandas
import pytest

import charlm
from charlm import CharlmError

ROOT = Path(__file__).parent.parent
TEXTS = ["emma", "", "xq☃"]


@pytest.fixture(scope="module")
def model(trained):
    return charlm.load(trained("names", recall=True))


def test_a_model_and_its_results_pickle(model):
    results = model.score(TEXTS, tokens=True), model.sample(3, seed=1), model.next("em")
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert (twin.score(TEXTS, tokens=True), twin.sample(3, seed=1), twin.next("em")) == results
    assert pickle.loads(pickle.dumps(results)) == results


@pytest.mark.parametrize("tokens", [False, True])
def test_a_data_frame_of_scores_has_the_json_keys(model, tokens):
    scores = model.score(pandas.Series(TEXTS, index=[7, 8, 9]), tokens=tokens)
    assert pandas.DataFrame(scores).to_dict("records") == [score.as_json() for score in scores]
    assert list(pandas.DataFrame(scores)) == list(scores[0].as_json())


def test_a_missing_value_and_a_whole_frame_are_refused(model):
    for missing in (None, float("nan"), pandas.NA):
        with pytest.raises(CharlmError, match=r"position 1.*missing"):
            model.score(pandas.Series(["a", missing], dtype=object))
    with pytest.raises(CharlmError, match="whole DataFrame"):
        model.score(pandas.DataFrame({"text": TEXTS}))


def test_a_model_is_not_made_from_a_path():
    with pytest.raises(CharlmError, match=r"charlm\.load"):
        charlm.LanguageModel("m.safetensors")


def test_the_recipe_for_joblib(model):
    model.save("names.safetensors")
    Path("people.csv").write_text("id,name\n1,marisol\n2,asdfgh\n3,elowen\n")
    (recipe,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "scoring.md").read_text("utf-8"), re.DOTALL)
    exec(recipe, names := {})
    expected = [score.bits_per_char for score in model.score(["marisol", "asdfgh", "elowen"])]
    assert list(names["people"]["bits"]) == pytest.approx(expected)
