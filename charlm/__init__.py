"""Train a small recurrent language model on your own text. docs/python.md describes these names."""

from charlm.errors import CharlmError
from charlm.model import LanguageModel, load
from charlm.results import Perplexity, Sample, Score
from charlm.training import train
from charlm.version import __version__

__all__ = ["CharlmError", "LanguageModel", "Perplexity", "Sample", "Score", "__version__", "load", "train"]
