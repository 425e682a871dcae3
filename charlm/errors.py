"""The refusals that charlm raises."""

from importlib.util import find_spec


class CharlmError(Exception):
    """Bad input or a failure. The message names the cause and, where there is one, the fix."""


class OptionError(CharlmError):
    """An option has a wrong value, or contradicts another."""


def require(package: str, purpose: str, install: str = "") -> None:
    """Refuse to go on without an optional package. `install` is what pip is given, if that is not just its name."""
    if find_spec(package) is None:
        raise CharlmError(f"{purpose} needs the package {package}. Install it with `pip install {install or package}`.")
