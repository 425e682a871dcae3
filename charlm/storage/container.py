"""Safetensors files with a format version and a checksum, written whole or not at all."""

import contextlib
import glob
import hashlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from charlm import limits
from charlm.errors import CharlmError

FORMAT = "charlm"
FORMAT_VERSION = 1

# A resume file holds five float32 copies of the weights.
_LARGEST_FILE = 6 * 4 * limits.PARAMETERS


class Contents(NamedTuple):
    kind: str
    sections: dict[str, Any]  # JSON values
    tensors: dict[str, NDArray[Any]]


def write(path: Path, contents: Contents) -> None:
    # The library scrambles arrays that are not contiguous.
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in contents.tensors.items()}
    metadata = {name: json.dumps(section, allow_nan=False) for name, section in contents.sections.items()}
    metadata |= {"format": FORMAT, "format_version": str(FORMAT_VERSION), "kind": contents.kind}
    metadata["checksum"] = checksum(metadata, tensors)
    try:
        data = safetensors.numpy.save(tensors, metadata)
    except safetensors.SafetensorError as error:
        raise CharlmError(f"Cannot write {path}: {error}. Use a smaller --vocab-size.") from None
    write_bytes(path, data)


def write_bytes(path: Path, data: bytes) -> None:
    """Whatever happens, `path` holds either what it held before or all of `data`."""
    with _temporary_for(path) as temporary:
        with temporary.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    _sync_folder(path.parent)


def check_writable(path: Path) -> None:
    with _temporary_for(path) as temporary:
        temporary.touch()


def remove_leftovers(path: Path) -> None:
    """Delete the temporary files of killed attempts to write `path`."""
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.tmp"):
        leftover.unlink(missing_ok=True)


def read(path: Path) -> Contents:
    _check_frame(path)
    try:
        # A memory map would hold the file in memory a second time while it is copied.
        with safetensors.safe_open(path, "numpy", backend="pread") as file:
            metadata = dict(file.metadata() or {})
            _check_format(path, metadata)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
        if metadata.pop("checksum") != checksum(metadata, tensors):
            raise damaged(path, "its checksum does not match")
        del metadata["format"], metadata["format_version"]
        kind, decoder = metadata.pop("kind"), json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
        return Contents(kind, {name: decoder.decode(text) for name, text in metadata.items()}, tensors)
    except safetensors.SafetensorError as error:
        if "not fully covered" in str(error):
            raise damaged(path, "it is truncated, or its header claims sizes that it does not have") from None
        raise damaged(path, f"its header is invalid: {error}") from None
    except (OSError, KeyError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise damaged(path, f"its header is invalid: {error}") from None


def checksum(metadata: Mapping[str, str], tensors: Mapping[str, NDArray[Any]]) -> str:
    layout = {name: [tensor.dtype.name, tensor.shape] for name, tensor in tensors.items()}
    digest = hashlib.sha256(json.dumps([metadata, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].data)
    return digest.hexdigest()


def damaged(path: Path, reason: str) -> CharlmError:
    return CharlmError(f"{path} is damaged: {reason}. Copy it again, or train a new model.")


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
    """Make a rename outlast a power cut, on the systems that can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _check_frame(path: Path) -> None:
    """Tell a missing, foreign or cut file apart, which the library's errors do not."""
    try:
        if path.exists() and not path.is_file():
            raise CharlmError(f"{path} is not a charlm model: it is not a regular file.")
        with path.open("rb") as file:
            opening, size = file.read(9), os.fstat(file.fileno()).st_size
    except OSError as error:
        raise CharlmError(f"Cannot read the model {path}: {error.strerror}. `charlm train` makes one.") from None
    if len(opening) < 9:
        raise damaged(path, "it is empty or truncated")
    if opening[8:] != b"{":
        raise CharlmError(f"{path} is not a charlm model: it is not a safetensors file.")
    if int.from_bytes(opening[:8], "little") > size - 8:
        raise damaged(path, "it is truncated, or its header claims a size that it does not have")
    if size > _LARGEST_FILE:
        raise CharlmError(f"{path} is larger than any model within the limit of {limits.PARAMETERS:,} parameters.")


def _check_format(path: Path, metadata: Mapping[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise CharlmError(f"{path} is not a charlm model: it is a safetensors file of another program.")
    if (version := int(metadata["format_version"])) > FORMAT_VERSION:
        raise CharlmError(
            f"{path} has the newer format {version}; this release reads up to {FORMAT_VERSION}. Upgrade charlm."
        )
    if version < 1:
        raise ValueError(f"there is no format {version}")
