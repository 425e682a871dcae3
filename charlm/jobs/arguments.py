"""What the jobs' Python functions accept."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeAlias, TypeGuard, TypeVar

from charlm.errors import CharlmError
from charlm.kinds import load
from charlm.kinds.language.model import LanguageModel
from charlm.text.files import PathLike

ModelLike: TypeAlias = LanguageModel | PathLike
_Item = TypeVar("_Item")
_BATCH_ITEMS = 4096


def as_model(model: ModelLike) -> LanguageModel:
    return model if isinstance(model, LanguageModel) else load(model)


def is_path(value: Any) -> TypeGuard[PathLike]:
    return isinstance(value, str | os.PathLike)


def in_batches(items: Iterable[_Item]) -> Iterator[list[_Item]]:
    if not isinstance(items, Iterable):
        raise CharlmError(f"Expected a list, not {type(items).__name__}.")
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, _BATCH_ITEMS)), [])
