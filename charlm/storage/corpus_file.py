"""A model on disk: a shareable file, and a private corpus file with the n-gram index and the exact fingerprints.

The corpus file records the checksum of its model. docs/model-file.md describes both.
"""

import contextlib
import glob
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from charlm.errors import CharlmError
from charlm.storage import container
from charlm.storage.container import Contents
from charlm.storage.stored_model import RUN_SECTION, StoredModel, checking

_KIND = "corpus-file"


def corpus_path(model: Path) -> Path:
    return model.with_name(model.name + ".corpus")


def write_model(path: Path, stored: StoredModel, with_corpus: bool = False) -> StoredModel:
    """Write the model and its corpus file, or one private file that holds both. Gives the model as it would load.

    Two files cannot be replaced at once. So the new corpus file first gets a name of its own, where `read_model` finds
    it if the process is killed after the model is replaced.
    """
    if path.is_dir():
        raise CharlmError(f"Cannot write {path}: it is a folder.")
    alone, private = (stored, {}) if with_corpus or not stored.works_alone else stored.split()
    chunks, checksum = container.serialize(path, alone.pack())
    beside, pending = corpus_path(path), _pending_path(path, checksum)
    if private and os.path.lexists(beside) and _opening_of(beside) is None:
        raise CharlmError(f"{beside} is in the way of the model's corpus file. Move it, or choose another name.")
    try:
        if private:
            container.write(pending, Contents(_KIND, {"model": checksum}, dict(private)), private=True)
        container.write_chunks(path, chunks, private=alone.holds_text)
    except CharlmError as error:
        with contextlib.suppress(OSError):
            pending.unlink()
        raise CharlmError(str(error).replace(str(pending), str(beside))) from None
    # If either step fails, the pair still works.
    with contextlib.suppress(OSError):
        if private:
            pending.replace(beside)
        elif (opening := _opening_of(beside)) is not None and checksum.encode() not in opening:
            beside.unlink()
        for leftover in path.parent.glob(f".{glob.escape(beside.name)}.{'[0-9a-f]' * 8}"):
            leftover.unlink()
    return replace(stored, corpus_file=beside if private else None)


def read_model(path: Path, stored_class: Callable[[str], type[StoredModel]]) -> StoredModel:
    """The model, with its corpus file if that is there. `stored_class` gives the class for a kind of model."""
    contents = container.read(path)
    if contents.kind == _KIND:
        raise CharlmError(f"{path} is a corpus file. Name the model beside it, which ends in .safetensors.")
    stored = stored_class(contents.kind).unpack(path, contents)
    if not stored.lacks_corpus or RUN_SECTION in contents.sections:
        return stored
    # Another user's corpus file is private, so the model runs without it.
    candidates = _pending_path(path, contents.checksum), corpus_path(path), corpus_path(path.resolve())
    if not (found := next((each for each in candidates if os.access(each, os.R_OK)), None)):
        return stored
    try:
        private = container.read(found)
    except CharlmError as error:
        raise CharlmError(f"The corpus file {error} Without that file, the model runs alone.") from None
    if private.kind != _KIND or private.sections.get("model") != contents.checksum:
        raise CharlmError(f"{found} belongs to another model than {path}. Move it away, and the model runs alone.")
    with checking(found):
        return replace(stored.joined(private.tensors), corpus_file=found)


def _pending_path(model: Path, checksum: str) -> Path:
    return model.with_name(f".{corpus_path(model).name}.{checksum[:8]}")


def _opening_of(path: Path) -> bytes | None:
    """The first bytes of a corpus file, even a truncated or emptied one, or None for any other file."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        if not (opening := file.read(1024)) or _KIND.encode() in opening:
            return opening
    return None
