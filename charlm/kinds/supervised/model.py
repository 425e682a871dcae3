"""What the public classes of the three kinds have in common."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import asdict
from typing import Any, TypeVar

from charlm.errors import CharlmError
from charlm.kinds.model import Model
from charlm.kinds.supervised.evaluation import Evaluating
from charlm.kinds.supervised.parts import SupervisedParts

_Parts = TypeVar("_Parts", bound=SupervisedParts)
_Item = TypeVar("_Item")


class SupervisedModel(Evaluating, Model[_Parts]):
    def facts(self) -> dict[str, Any]:
        parts = self.parts
        return {
            "parameters": parts.parameters,
            "architecture": asdict(parts.architecture),
            "corpus": {"examples": parts.corpus.examples, "held_out": parts.corpus.held_out},
        }


def is_unknown(text: str, known: Container[str]) -> bool:
    """Whether a model knows none of a text's letters. Digits and punctuation count only in a text with no letter."""
    if any(each in known for each in text if each.isalpha()):
        return False
    return any(map(str.isalpha, text)) or not any(each in known for each in text if not each.isspace())


def in_runs(items: Iterable[_Item], most: int, size: Callable[[Any], int] = len) -> Iterator[list[_Item]]:
    """Runs of items, in order, that bound the memory of a batch: each is of size `most` at most, or is one item."""
    if not isinstance(items, Iterable):
        raise CharlmError(f"Expected text or a list, not {type(items).__name__}.")
    run: list[_Item] = []
    filled = 0
    for item in items:
        own = size(item) + 1
        if run and filled + own > most:
            yield run
            run, filled = [], 0
        run.append(item)
        filled += own
    if run:
        yield run
