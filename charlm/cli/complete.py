"""`charlm complete` and `charlm correct`."""


def complete_command() -> None:
    """Not built yet."""
    raise NotImplementedError


def correct_command() -> None:
    """Not built yet."""
    raise NotImplementedError
