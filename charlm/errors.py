"""The refusals that charlm raises."""


class CharlmError(Exception):
    """Bad input or a failure. The message names the cause and, where there is one, the fix."""


class OptionError(CharlmError):
    """An option has a wrong value, or contradicts another."""
