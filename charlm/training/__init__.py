"""Training. Only this package imports torch, and only once a run has passed its quick checks."""

from collections.abc import Iterable
from typing import Any

from charlm.kinds.language.model import LanguageModel
from charlm.text.files import PathLike
from charlm.training.options import TrainOptions
from charlm.training.sources import sources_of


def train(*corpus: PathLike | Iterable[PathLike], texts: Iterable[str] | None = None, **options: Any) -> LanguageModel:
    """Train on files and folders, or on `texts`. The keywords are the flags of `charlm train`.

    It prints nothing, and writes a file only with `output=`.
    """
    from charlm.training.run import run

    settings = TrainOptions.from_keywords(options)
    return run(sources_of(corpus, texts), texts, settings).model
