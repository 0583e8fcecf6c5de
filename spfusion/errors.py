"""The one exception that stands for a user's mistake."""


class SpfusionError(Exception):
    """Bad input or settings. The message names the file or key, the cause and the remedy."""
