"""What the public class of every kind has in common."""

import copy
from abc import ABC, abstractmethod
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from charlm.errors import CharlmError
from charlm.storage import container
from charlm.storage.corpus_file import write_model
from charlm.storage.stored_model import StoredModel
from charlm.text.files import PathLike, as_path

_Stored = TypeVar("_Stored", bound=StoredModel)


class BaseModel(ABC, Generic[_Stored]):
    """A trained model. It never changes, so threads can share it, and it pickles."""

    stored_class: ClassVar[type[StoredModel]]
    command: ClassVar[str]  # the command to suggest after training, without `charlm` and -m

    def __init__(self, stored: _Stored) -> None:
        if not isinstance(stored, self.stored_class):
            raise CharlmError(f"{type(self).__name__} is not made directly. Open a file with charlm.load(path).")
        self.stored: _Stored = stored

    def __reduce__(self) -> tuple[Any, ...]:
        # The compiled layers cannot be pickled, so the copy is rebuilt from the file's contents.
        contents = self.stored.pack()._replace(version=self.stored.format_version)
        return _unpacked, (type(self), contents, self.stored.corpus_file)

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """The kind's own part of `info`: `parameters`, `architecture` with its `cell`, and whatever else suits."""

    def info(self) -> dict[str, Any]:
        """The architecture, corpus, training settings and learning curve: what `charlm info --json` prints.

        Example:
            model.info()["parameters"]
        """
        stored = self.stored
        record = {"training": copy.deepcopy(dict(stored.training)), "curve": [asdict(point) for point in stored.curve]}
        corpus_file = str(stored.corpus_file) if stored.corpus_file else "embedded" if stored.holds_text else None
        head = {"format_version": stored.format_version, "kind": stored.kind, "corpus_file": corpus_file}
        return head | self.facts() | record

    def save(self, path: PathLike, *, with_corpus: bool = False) -> None:
        """Write the model and its corpus file, replacing any that are there.

        Options:
            with_corpus: Write both as one file. Anyone who has it can read the corpus.

        Example:
            model.save("names.safetensors")
        """
        write_model(Path(as_path(path)), self.stored, with_corpus)


def _unpacked(
    model_class: type[BaseModel[Any]], contents: container.Contents, corpus_file: Path | None
) -> BaseModel[Any]:
    stored = model_class.stored_class.unpack(Path("The pickled model"), contents)
    return model_class(replace(stored, corpus_file=corpus_file))
