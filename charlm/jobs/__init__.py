"""Jobs built on a trained model."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeAlias, TypeGuard, TypeVar

from charlm.kinds import load, of_kind
from charlm.kinds.language.model import LanguageModel
from charlm.kinds.model import BaseModel
from charlm.text.cleaning import check_listed, clean_all
from charlm.text.files import PathLike, Records

# Any kind, so that the result of `load` can be passed on. `as_model` refuses all but a language model.
ModelLike: TypeAlias = BaseModel[Any] | PathLike
Opener: TypeAlias = Callable[[PathLike], BaseModel[Any]]  # the command line's also prints notes
_Item = TypeVar("_Item")
_BATCH_ITEMS = 4096


def as_model(model: ModelLike, opener: Opener = load) -> LanguageModel:
    if isinstance(model, BaseModel):
        return of_kind(model, LanguageModel)
    return of_kind(opener(model), LanguageModel, model)


def is_path(value: Any) -> TypeGuard[PathLike]:
    return isinstance(value, str | os.PathLike)


def in_batches(items: Iterable[_Item]) -> Iterator[list[_Item]]:
    check_listed(items)
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, _BATCH_ITEMS)), [])


def clean_batches(texts: Iterable[str]) -> Iterator[Records]:
    """A caller's texts after cleaning, and as they were given."""
    for number, batch in enumerate(in_batches(texts)):
        yield Records(clean_all(batch, number * _BATCH_ITEMS), batch)
