"""What a job checks before it starts: that its optional package is there, and that its file can be written."""

import importlib.util
import os
import tempfile
from pathlib import Path

from charlm.errors import CharlmError


def require(package: str, purpose: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise CharlmError(f"{purpose} needs the package {package}. Install it with `pip install {package}`.")


def check_output(path: Path, overwrite: bool) -> None:
    """Missing folders are made only when the file is written, so a refusal leaves nothing behind."""
    try:
        if path.exists() and not path.is_file():
            raise CharlmError(f"{path} is a folder or a device. Give the name of a file.")
        if os.path.lexists(path) and not overwrite:
            raise CharlmError(f"{path} exists. Add --overwrite to replace it, or choose another name.")
        tempfile.TemporaryFile(dir=next(folder for folder in path.absolute().parents if folder.exists())).close()
    except OSError as error:
        raise CharlmError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
