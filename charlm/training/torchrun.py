"""This process's place among those that torchrun started, read without importing torch."""

import os

from charlm.errors import CharlmError


def processes() -> int:
    return _number("WORLD_SIZE") if os.environ.get("WORLD_SIZE") else 1


def rank() -> int:
    return _number("RANK") if processes() > 1 else 0


def _number(variable: str) -> int:
    if not (text := os.environ.get(variable, "")).isdecimal():
        raise CharlmError(f"WORLD_SIZE is set, but {variable} is {text!r}. Start with torchrun, or unset WORLD_SIZE.")
    return int(text)
