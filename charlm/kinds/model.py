"""What the public class of every kind has in common."""

import copy
from abc import ABC, abstractmethod
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from charlm.errors import CharlmError
from charlm.storage import container
from charlm.storage.parts import Parts
from charlm.text.files import PathLike, as_path

if TYPE_CHECKING:
    from charlm.training.task import Examples

_Parts = TypeVar("_Parts", bound=Parts)


class Model(ABC, Generic[_Parts]):
    """A trained model. It never changes, so threads can share it, and it pickles."""

    parts_class: ClassVar[type[Parts]]
    command: ClassVar[str]  # what to run first on such a model, less `charlm` and -m

    def __init__(self, parts: _Parts) -> None:
        if not isinstance(parts, self.parts_class):
            raise CharlmError(f"{type(self).__name__} is not made directly. Open a file with charlm.load(path).")
        self.parts: _Parts = parts

    def __reduce__(self) -> tuple[Any, ...]:
        # The compiled layers cannot be pickled, so a copy packs its own.
        return _unpacked, (type(self), self.parts.pack()._replace(version=self.parts.format_version))

    @staticmethod
    @abstractmethod
    def examples_class() -> "type[Examples]":
        """The way into this kind's training, imported on demand."""

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """The kind's own part of `info`: `parameters`, `architecture` with its `cell`, and whatever else suits."""

    def info(self) -> dict[str, Any]:
        """What `charlm info --json` prints."""
        parts = self.parts
        record = {"training": copy.deepcopy(dict(parts.training)), "curve": [asdict(point) for point in parts.curve]}
        return {"format_version": parts.format_version, "kind": parts.kind, **self.facts(), **record}

    def save(self, path: PathLike) -> None:
        """Write the model to one file, replacing any that is there."""
        container.write(Path(as_path(path)), self.parts.pack())


def _unpacked(model_class: type[Model[Any]], contents: container.Contents) -> Model[Any]:
    return model_class(model_class.parts_class.unpack(Path("The pickled model"), contents))
