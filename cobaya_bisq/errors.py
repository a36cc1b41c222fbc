"""The one exception that users are meant to read."""


class BisqError(ValueError):
    """Bad input. The message names the file or option, the cause and the remedy."""
