"""The one exception that stands for a user's mistake."""


class SpfusionError(Exception):
    """Bad input or settings. The message names the file or key, the cause and the remedy."""


def one_line(error: BaseException) -> str:
    """Tell a user what went wrong, without a traceback.

    >>> one_line(OSError(28, "No space left on device", "out/mfi.tif"))
    'out/mfi.tif: No space left on device'
    """
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) if isinstance(error, SpfusionError) else f"{type(error).__name__}: {error}"
