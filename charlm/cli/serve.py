"""`charlm serve`."""


def serve_command() -> None:
    """Not built yet."""
    raise NotImplementedError
