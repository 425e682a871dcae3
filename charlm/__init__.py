"""Train a small recurrent language model on your own text. docs/python.md describes these names."""

from charlm.errors import CharlmError
from charlm.jobs.classifying import Classified, classify
from charlm.jobs.comparing import compare
from charlm.jobs.exporting import export
from charlm.jobs.filtering import filter as filter  # left out of __all__, where it would shadow the builtin
from charlm.jobs.formats import format_scores
from charlm.jobs.gradient_flow import Gradient, gradients
from charlm.jobs.reranking import Choice, Reranked, rerank
from charlm.jobs.standings import Compared
from charlm.model import LanguageModel, load
from charlm.prediction import Prediction
from charlm.results import Perplexity, Sample, Score
from charlm.training import train
from charlm.version import __version__

__all__ = [
    "CharlmError",
    "Choice",
    "Classified",
    "Compared",
    "Gradient",
    "LanguageModel",
    "Perplexity",
    "Prediction",
    "Reranked",
    "Sample",
    "Score",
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
