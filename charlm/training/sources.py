"""The corpus as the Python calls take it."""

from collections.abc import Iterable

from charlm.errors import CharlmError
from charlm.text.files import PathLike, as_path


def sources_of(corpus: Iterable[PathLike | Iterable[PathLike]], texts: Iterable[str] | None) -> list[PathLike]:
    """The paths as one list, which is empty when there are `texts`."""
    groups = [each if isinstance(each, Iterable) and not isinstance(each, str) else [each] for each in corpus]
    paths = [as_path(path) for group in groups for path in group]
    if bool(paths) == (texts is not None):
        raise CharlmError("Give either paths or texts=[...] to train on.")
    if texts is not None and (isinstance(texts, str) or not isinstance(texts, Iterable)):
        raise CharlmError("texts takes a list of strings.")
    return paths
