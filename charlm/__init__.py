"""Train a small recurrent language model on your own text. docs/python.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING

from charlm.errors import CharlmError
from charlm.version import __version__

if TYPE_CHECKING:
    from charlm.jobs.classifying import Classified, classify
    from charlm.jobs.comparing import Compared, compare
    from charlm.jobs.exporting import export
    from charlm.jobs.filtering import filter as filter  # left out of __all__, where it would shadow the builtin
    from charlm.jobs.formats import format_scores
    from charlm.jobs.gradient_flow import Gradient, gradients
    from charlm.jobs.reranking import Choice, Reranked, rerank
    from charlm.kinds import load
    from charlm.kinds.classifier.model import Classifier
    from charlm.kinds.language.model import LanguageModel
    from charlm.kinds.language.results import Perplexity, Prediction, Sample, Score
    from charlm.kinds.supervised.model import Evaluation
    from charlm.kinds.tagger.model import Tagged, Tagger
    from charlm.kinds.train import train
    from charlm.kinds.translator.model import Translation, Translator

# These load on first use, for every command pays for what is imported here.
_MODULES = {
    "Choice": "jobs.reranking",
    "Classified": "jobs.classifying",
    "Classifier": "kinds.classifier.model",
    "Compared": "jobs.comparing",
    "Evaluation": "kinds.supervised.model",
    "Gradient": "jobs.gradient_flow",
    "LanguageModel": "kinds.language.model",
    "Perplexity": "kinds.language.results",
    "Prediction": "kinds.language.results",
    "Reranked": "jobs.reranking",
    "Sample": "kinds.language.results",
    "Score": "kinds.language.results",
    "Tagged": "kinds.tagger.model",
    "Tagger": "kinds.tagger.model",
    "Translation": "kinds.translator.model",
    "Translator": "kinds.translator.model",
    "classify": "jobs.classifying",
    "compare": "jobs.comparing",
    "export": "jobs.exporting",
    "filter": "jobs.filtering",
    "format_scores": "jobs.formats",
    "gradients": "jobs.gradient_flow",
    "load": "kinds",
    "rerank": "jobs.reranking",
    "train": "kinds.train",
}

__all__ = [
    "CharlmError",
    "Choice",
    "Classified",
    "Classifier",
    "Compared",
    "Evaluation",
    "Gradient",
    "LanguageModel",
    "Perplexity",
    "Prediction",
    "Reranked",
    "Sample",
    "Score",
    "Tagged",
    "Tagger",
    "Translation",
    "Translator",
    "__version__",
    "classify",
    "compare",
    "export",
    "format_scores",
    "gradients",
    "load",
    "rerank",
    "train",
]


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'charlm' has no attribute {name!r}")
    return getattr(import_module(f"charlm.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]
