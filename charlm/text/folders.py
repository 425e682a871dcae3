"""The files of a folder that hold its text."""

import os
import stat
from pathlib import Path

from charlm.errors import CharlmError

_SYSTEM_NAMES = {
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),  # Windows
    *("__macosx", "icon\r", "lost+found", "__pycache__"),
}
_HIDDEN_PREFIXES = (".", "~$")  # charlm's locks and half-written files start with a dot, and Office's locks with ~$
_MODEL_SUFFIXES = (".safetensors", ".safetensors.resume", ".onnx")


def files_under(folder: Path) -> list[Path]:
    """In sorted order, without hidden files, the system's and charlm's own."""
    try:
        entries = sorted(entry for entry in folder.iterdir() if not _is_hidden(entry))
    except OSError as error:
        raise CharlmError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    # A link back to an enclosing folder would never end.
    enclosing = {folder.resolve(), *folder.resolve().parents}
    found = []
    for entry in entries:
        if os.path.isdir(entry):  # noqa: PTH112 - never raises
            found += [] if entry.resolve() in enclosing else files_under(entry)
        elif not _is_model(entry):
            found.append(entry)
    return found


def _is_hidden(entry: Path) -> bool:
    if entry.name.startswith(_HIDDEN_PREFIXES) or entry.name.lower() in _SYSTEM_NAMES:
        return True
    try:
        status = entry.lstat()
    except FileNotFoundError:  # a run that writes here has just removed it
        return True
    on_windows = getattr(status, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN
    return bool(on_windows or getattr(status, "st_flags", 0) & stat.UF_HIDDEN)


def _is_model(file: Path) -> bool:
    """A model can have any name. It starts with the length of a JSON header, in eight bytes."""
    if file.name.lower().endswith(_MODEL_SUFFIXES):
        return True
    try:
        if not file.is_file():
            return False
        with file.open("rb") as stream:
            return stream.read(10)[4:] == b'\0\0\0\0{"'
    except OSError:  # the reader will say why
        return False
