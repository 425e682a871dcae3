"""Safetensors files with a format version and a checksum, written whole or not at all."""

import contextlib
import glob
import json
import math
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import safetensors
from numpy.typing import NDArray

from charlm import limits
from charlm.errors import CharlmError

FORMAT = "charlm"

# A resume file holds five float32 copies of the weights.
_LARGEST_FILE = 6 * 4 * limits.PARAMETERS + 8 * limits.COUNTED_TOKENS
_LARGEST_HEADER = 100_000_000  # the library's limit
_TYPES = {f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)}
_TYPES |= {"F16": np.dtype("<f2"), "F32": np.dtype("<f4"), "F64": np.dtype("<f8"), "BOOL": np.dtype(bool)}
_TYPE_NAMES = {dtype: name for name, dtype in _TYPES.items()}
FORMAT_VERSION = 3


class Contents(NamedTuple):
    kind: str
    sections: dict[str, Any]  # JSON values
    tensors: dict[str, NDArray[Any]]
    version: int = FORMAT_VERSION  # of the file that it was read from
    checksum: str = ""  # likewise


def write(path: Path, contents: Contents, private: bool = False) -> None:
    write_chunks(path, serialize(path, contents)[0], private)


def serialize(path: Path, contents: Contents) -> tuple[list[bytes | memoryview], str]:
    """A file's bytes and its checksum. The library's writer would not keep the metadata in one order."""
    tensors = {name: narrowed(np.ascontiguousarray(tensor)) for name, tensor in contents.tensors.items()}
    metadata = {name: json.dumps(section, allow_nan=False) for name, section in contents.sections.items()}
    metadata |= {"format": FORMAT, "format_version": str(FORMAT_VERSION), "kind": contents.kind}
    metadata["checksum"] = _checksum(FORMAT_VERSION, metadata, tensors)
    header: dict[str, Any] = {"__metadata__": metadata}
    # The widest types go first, which aligns every tensor.
    names, offset = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name)), 0
    for name in names:
        tensor = tensors[name]
        place = [offset, offset := offset + tensor.nbytes]
        header[name] = {"dtype": _TYPE_NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": place}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _LARGEST_HEADER:
        raise CharlmError(f"Cannot write {path}: its header is too large. Use a smaller --vocab-size.")
    return [len(text).to_bytes(8, "little"), text, *(tensors[name].data for name in names)], metadata["checksum"]


def write_bytes(path: Path, data: bytes, private: bool = False) -> None:
    """Whatever happens, `path` holds either what it held before or all of `data`.

    Only its owner can read a `private` file. Any other keeps the permissions of the file that it replaces.
    """
    write_chunks(path, [data], private)


def check_writable(path: Path) -> None:
    with _temporary_for(path) as temporary:
        temporary.touch(0o600)


def remove_leftovers(path: Path) -> None:
    """Delete the temporary files of killed attempts to write `path` or its corpus file."""
    name, tag = glob.escape(path.name), "[0-9a-f]" * 8
    for leftover in [*path.parent.glob(f".{name}.{tag}.tmp"), *path.parent.glob(f"..{name}.corpus.*.{tag}.tmp")]:
        leftover.unlink(missing_ok=True)


def read(path: Path) -> Contents:
    """The file's contents, laid out as in the present version. Weights are float32.

    Nothing is memory-mapped, because a mapped file that is overwritten changes the model or crashes the process.
    """
    with _opened(path) as file:
        try:
            # The library checks that the header's types, shapes and offsets agree.
            with safetensors.safe_open(path, "numpy", backend="pread"):
                file.seek(0)
                header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            metadata = dict(header.pop("__metadata__", None) or {})
            version = _version_of(path, metadata)
            tensors = _checked_tensors(path, file, header, metadata, version)
            checksum = metadata.pop("checksum")
            del metadata["format"], metadata["format_version"]
            kind, decoder = metadata.pop("kind"), json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
            sections = {name: decoder.decode(text) for name, text in metadata.items()}
            return Contents(migrate(version, kind, sections, tensors), sections, tensors, version, checksum)
        except safetensors.SafetensorError as error:
            if "not fully covered" in str(error):
                raise damaged(path, "it is truncated, or its header claims sizes that it does not have") from None
            raise damaged(path, f"its header is invalid: {error}") from None
        except (OSError, KeyError, ValueError, TypeError, AttributeError, RecursionError) as error:
            raise damaged(path, f"its header is invalid: {error}") from None


def damaged(path: Path, reason: str) -> CharlmError:
    return CharlmError(f"{path} is damaged: {reason}. Copy it again, or train a new model.")


def narrowed(tensor: NDArray[Any]) -> NDArray[Any]:
    """Half precision, where that loses nothing."""
    if tensor.dtype != np.float32:
        return tensor
    with np.errstate(all="ignore"):
        halves = tensor.astype(np.float16)
    return halves if np.array_equal(halves, tensor) else tensor


def _checksum(version: int, metadata: Mapping[str, str], tensors: Mapping[str, NDArray[Any]]) -> str:
    layout = {name: [tensor.dtype.name, tensor.shape] for name, tensor in tensors.items()}
    covered = {name: text for name, text in metadata.items() if name != "checksum"}
    digest = hasher(version, json.dumps([covered, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].data)
    return str(digest.hexdigest())


def _checked_tensors(
    path: Path, file: IO[bytes], header: Mapping[str, Any], metadata: Mapping[str, str], version: int
) -> dict[str, NDArray[Any]]:
    start, tensors = file.tell(), {}
    for name, entry in header.items():
        tensors[name] = np.empty(entry["shape"], _TYPES[entry["dtype"]])
        file.seek(start + entry["data_offsets"][0])
        file.readinto(tensors[name].reshape(-1).view(np.uint8).data)  # type: ignore[attr-defined]
    if metadata["checksum"] != _checksum(version, metadata, tensors):
        raise damaged(path, "its checksum does not match")
    return {name: each.astype(np.float32) if each.dtype == np.float16 else each for name, each in tensors.items()}


def write_chunks(path: Path, chunks: Iterable[bytes | memoryview], private: bool) -> None:
    mode = 0o600 if private else 0o666
    with _temporary_for(path) as temporary:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if not private:
                with contextlib.suppress(OSError):
                    shutil.copymode(path, temporary)
            file.writelines(chunks)
            file.flush()
            _sync(file.fileno())
        temporary.replace(path)
    _sync_folder(path.parent)


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        # There, fsync stops at the drive's own cache. A network disk may refuse this call.
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


@contextlib.contextmanager
def _temporary_for(path: Path) -> Iterator[Path]:
    temporary = path.parent / f".{path.name}.{os.urandom(4).hex()}.tmp"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
    except OSError as error:
        raise CharlmError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _sync_folder(folder: Path) -> None:
    """Make a rename durable, on the systems that can fsync a folder."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    """Open the file. Unlike the library, this tells a missing file from a truncated one or one of another type."""
    try:
        if path.exists() and not path.is_file():
            raise CharlmError(f"{path} is not a charlm model: it is not a regular file.")
        with path.open("rb") as file:
            _check_frame(path, file.read(9), os.fstat(file.fileno()).st_size)
            yield file
    except OSError as error:
        raise CharlmError(f"Cannot read the model {path}: {error.strerror}. `charlm train` makes one.") from None


def _check_frame(path: Path, opening: bytes, size: int) -> None:
    if len(opening) < 9:
        raise damaged(path, "it is empty or truncated")
    if opening[8:] != b"{":
        raise CharlmError(f"{path} is not a charlm model: it is not a safetensors file.")
    if int.from_bytes(opening[:8], "little") > size - 8:
        raise damaged(path, "it is truncated, or its header claims a size that it does not have")
    if size > _LARGEST_FILE:
        raise CharlmError(f"{path} is larger than any model within the limit of {limits.PARAMETERS:,} parameters.")


def _version_of(path: Path, metadata: Mapping[str, str]) -> int:
    if metadata.get("format") != FORMAT:
        raise CharlmError(f"{path} is not a charlm model: it is a safetensors file of another program.")
    if (version := int(metadata["format_version"])) > FORMAT_VERSION:
        raise CharlmError(
            f"{path} has the newer format {version}; this release reads up to {FORMAT_VERSION}. Upgrade charlm."
        )
    if version < 1:
        raise ValueError(f"there is no format {version}")
    return version


def hasher(version: int, data: bytes) -> Any:
    """Format 1 uses SHA-256. Later ones use XXH3, because SHA-256 of a large index would dominate start-up."""
    if version == 1:
        import hashlib

        return hashlib.sha256(data)
    import xxhash

    return xxhash.xxh3_128(data)


def migrate(version: int, kind: str, sections: dict[str, Any], tensors: dict[str, Any]) -> str:
    """Bring the sections and tensors up to date, in place, and give the model's kind."""
    if version == 1 and kind == "resume":
        # Format 1 has only language models, and gives a resume file the kind "resume".
        del sections["run"]["plan"]["architecture"]
        sections["run"]["plan"] |= {"inherited_tokens": 0, "counted_room": 0, "averaging": 0.0}
        for table in ("ngram", "recall"):
            if (squares := tensors.pop(f"run.optimizer.{table}_squares", None)) is not None:
                tensors[f"run.optimizer.squares.{table}_vectors"] = squares
        kind = "language-model"
    if kind == "language-model" and "run" in sections:
        plan = sections["run"]["plan"]
        if version < 3:
            plan["index_dropout"] = 0.0
        # The tables of format 1 read these from the "training" section, which has a copy.
        for name in ("ngram_lr", "ngram_dropout", "recall_lr", "table_decay"):
            plan.pop(name, None)
    return kind
