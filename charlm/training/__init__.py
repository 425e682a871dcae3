"""Training. Only this package imports torch, and only once a run has passed its quick checks."""

from collections.abc import Iterable
from typing import Any

from charlm.config import TrainOptions
from charlm.corpus import PathLike
from charlm.errors import CharlmError
from charlm.model import LanguageModel, as_path


def train(*corpus: PathLike | Iterable[PathLike], texts: Iterable[str] | None = None, **options: Any) -> LanguageModel:
    """Train on files and folders, or on `texts`. The keywords are the flags of `charlm train`.

    It prints nothing, and writes a file only with `output=`.
    """
    from charlm.training.run import run

    settings = TrainOptions.from_keywords(options)
    groups = [each if isinstance(each, Iterable) and not isinstance(each, str) else [each] for each in corpus]
    paths = [as_path(path) for group in groups for path in group]
    if bool(paths) == (texts is not None):
        raise CharlmError("Give either paths or texts=[...] to train on.")
    if texts is not None and (isinstance(texts, str) or not isinstance(texts, Iterable)):
        raise CharlmError("texts takes a list of strings.")
    return run(paths, texts, settings).model
