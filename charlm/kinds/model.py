"""What the public class of every kind has in common."""

import copy
from abc import ABC, abstractmethod
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from charlm.errors import CharlmError
from charlm.storage import container
from charlm.storage.corpus_file import write_model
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
        contents = self.parts.pack()._replace(version=self.parts.format_version)
        return _unpacked, (type(self), contents, self.parts.corpus_file)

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
        corpus_file = str(parts.corpus_file) if parts.corpus_file else "embedded" if parts.holds_text else None
        head = {"format_version": parts.format_version, "kind": parts.kind, "corpus_file": corpus_file}
        return head | self.facts() | record

    def save(self, path: PathLike, *, with_corpus: bool = False) -> None:
        """Write the model and its corpus file, replacing any that are there. `with_corpus` puts both in one file."""
        write_model(Path(as_path(path)), self.parts, with_corpus)


def _unpacked(model_class: type[Model[Any]], contents: container.Contents, corpus_file: Path | None) -> Model[Any]:
    parts = model_class.parts_class.unpack(Path("The pickled model"), contents)
    return model_class(replace(parts, corpus_file=corpus_file))
