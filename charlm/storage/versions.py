"""The versions of the file format, and the way from each older one to the present. docs/model-file.md lists them."""

from typing import Any

FORMAT_VERSION = 3


def hasher(version: int, data: bytes) -> Any:
    """SHA-256 would take longer on a large index than all the rest of a command's start."""
    if version == 1:
        import hashlib

        return hashlib.sha256(data)
    import xxhash

    return xxhash.xxh3_128(data)


def migrate(version: int, kind: str, sections: dict[str, Any], tensors: dict[str, Any]) -> str:
    """Bring the sections and tensors up to date, in place, and give the model's kind."""
    if version == 1 and kind == "resume":
        # Version 1 knew one kind of model, and called a resume file another.
        del sections["run"]["plan"]["architecture"]
        sections["run"]["plan"] |= {"inherited_tokens": 0, "counted_room": 0, "averaging": 0.0}
        for table in ("ngram", "recall"):
            if (squares := tensors.pop(f"run.optimizer.{table}_squares", None)) is not None:
                tensors[f"run.optimizer.squares.{table}_vectors"] = squares
        kind = "language-model"
    if version < 3 and kind == "language-model" and "run" in sections:
        sections["run"]["plan"]["index_dropout"] = 0.0
    return kind
