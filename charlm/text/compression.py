"""Compressed files are known by their first bytes, so a pipe or a wrong suffix does no harm."""

import importlib
import io
import re
import zlib
from collections.abc import Iterator

from charlm.errors import CharlmError

SUFFIXES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}  # with the module that reads each
_SIGNATURES = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", "lzma": rb"\xfd7zXZ\0"}
UNREAD = {
    "compressed with zip, as .xlsx and .docx are. Unpack it, or save it as text or CSV": rb"PK(\x03\x04|\x05\x06)",
    "compressed with zstd. Unpack it, or pipe it in with `zstd -dc`": rb"\x28\xb5\x2f\xfd",
    "compressed with lz4. Unpack it, or pipe it in with `lz4 -dc`": rb"\x04\x22\x4d\x18",
    "a compressed archive. Unpack it, and name its folder": rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07",
    "a tar archive. Unpack it, and name its folder": rb"(?s:.{257})ustar(\0|  \0)",
    "a compressed Parquet table. Save it as CSV or JSON lines": rb"PAR1\x15",
    "a PDF. Extract its text first, as `pdftotext` does": rb"%PDF-\d",
    "a picture, not text": rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a(?s:.{0,9})\0",
}


def is_compressed(start: bytes) -> bool:
    """Whether a file that starts so is one that `chunks` decompresses."""
    return any(re.match(signature, start) for signature in _SIGNATURES.values())


def chunks(stream: io.BufferedReader, name: str, size: int) -> Iterator[bytes]:
    """A stream's content, decompressed, in pieces of whatever has arrived."""
    # A program that embeds charlm may have put a BytesIO in the place of stdin.
    start = stream.peek(size) if hasattr(stream, "peek") else b" "
    if not start:
        return
    by_content = [module for module, signature in _SIGNATURES.items() if re.match(signature, start)]
    by_name = [module for suffix, module in SUFFIXES.items() if name.lower().endswith(suffix)]
    damage: tuple[type[Exception], ...] = (EOFError, zlib.error)
    if modules := by_content + by_name:
        try:
            library = importlib.import_module(modules[0])
        except ImportError:
            raise CharlmError(f"{name} is compressed, and this Python has no {modules[0]}. Unpack it.") from None
        stream = library.open(stream)
        damage += (getattr(library, "LZMAError", OSError),)
    try:
        data = stream.read1(size)
        for what, signature in UNREAD.items():
            if re.match(signature, data):
                raise CharlmError(f"{name} is {what}.")
        while data:
            yield data
            data = stream.read1(size)
    except damage as error:
        raise CharlmError(f"Cannot read {name}: it is not a whole compressed file ({error}).") from None
