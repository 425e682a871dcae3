"""The files of a folder that hold its text."""

import os
import re
import stat
from pathlib import Path

from charlm.errors import CharlmError
from charlm.text import compression, progress

_SYSTEM_NAMES = {
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),  # Windows
    *("__macosx", "icon\r", "lost+found", "__pycache__"),
}
_HIDDEN_PREFIXES = (".", "~$")  # charlm's locks and half-written files start with a dot, and Office's locks with ~$
_OWN_SUFFIXES = (".safetensors", ".safetensors.resume", ".safetensors.corpus", ".onnx")
# charlm's files can have any name. A model starts with the length of its JSON header, in eight bytes.
_OWN_START = re.compile(
    rb'.{4}\0{4}\{"|\x08.\x12\x06charlm|//[^\n]* exported by charlm |<!doctype html>.*(<title>|content=")charlm\b', re.S
)
_MODULE_SUFFIXES = {".d.ts": ".js", ".d.mts": ".mjs"}  # of the module that a file of types belongs to
_CONTROL_BYTES = re.compile(rb"[\0-\x08\x0e-\x1a\x1c-\x1f]")
_GLANCED_BYTES = 2048


def text_files(folder: Path) -> list[Path]:
    """In sorted order, without binary files, hidden ones, the system's and charlm's own."""
    found: list[Path] = []
    binary: list[Path] = []
    for file in _files_under(folder):
        if not _is_own(file, start := _start_of(file)):
            (binary if _is_binary(file, start) else found).append(file)
    if binary and not found:
        raise CharlmError(f"{folder} holds only binary files, such as {binary[0]}. Unpack them, or save them as text.")
    if binary:
        count = "1 binary file:" if len(binary) == 1 else f"{len(binary):,} binary files, such as"
        progress.note(f"binary files in {folder}", f"Skipped {count} {binary[0]}.")
    return found


def _files_under(folder: Path) -> list[Path]:
    try:
        entries = sorted(entry for entry in folder.iterdir() if not _is_hidden(entry))
    except OSError as error:
        raise CharlmError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    # A link back to an enclosing folder would never end.
    enclosing = {folder.resolve(), *folder.resolve().parents}
    found = []
    for entry in entries:
        if os.path.isdir(entry):  # noqa: PTH112 - never raises
            found += [] if entry.resolve() in enclosing else _files_under(entry)
        else:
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


def _start_of(file: Path) -> bytes:
    try:
        if not file.is_file():  # a named pipe can be read only once
            return b""
        with file.open("rb") as stream:
            return stream.read(_GLANCED_BYTES)
    except OSError:  # the reader will say why
        return b""


def _is_own(file: Path, start: bytes) -> bool:
    """Whether a file is a model, a corpus or resume file, an export or a page."""
    for suffix, module_suffix in _MODULE_SUFFIXES.items():
        if file.name.endswith(suffix):
            start += _start_of(file.with_name(file.name.removesuffix(suffix) + module_suffix))
            return b"exported by charlm " in start
    return file.name.lower().endswith(_OWN_SUFFIXES) or bool(_OWN_START.match(start))


def _is_binary(file: Path, start: bytes) -> bool:
    """Text with a few bad bytes, or in another encoding, is not binary: its reader names the flag that it needs."""
    if compression.is_compressed(start):
        return False
    if file.suffix.lower() == ".svg" or any(re.match(signature, start) for signature in compression.UNREAD.values()):
        return True
    if len(_CONTROL_BYTES.findall(start)) <= max(1, len(start) // 25):
        return False
    # UTF-16 and UTF-32 are full of control bytes too.
    wide = (start[:-4].decode(encoding, "replace") for encoding in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"))
    has_mark = start.startswith((b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff"))
    return not (has_mark or any("\ufffd" not in text and "".join(text.split()).isprintable() for text in wide))
