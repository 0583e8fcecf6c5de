"""The one way in which kernels are compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile with Numba, free of the GIL and cached. Use it bare or with Numba's options.

    Numba caches beside the source, else in the user's cache folder. Where neither can be
    written, the kernel is compiled anew in each process.
    """
    if function is None:
        return partial(kernel, **options)
    compile_ = partial(numba.njit, function, nogil=True, error_model="numpy", **options)
    try:
        return compile_(cache=True)
    except RuntimeError:
        return compile_()
