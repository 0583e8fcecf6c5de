"""Running NumPy kernels over full-width strips of an image, lazily or at once.

Strips have neighbours only above and below, so Dask walks down the image holding a few of them,
whatever its height. NumPy input runs the same graph and is computed before it is returned.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from numpy.typing import DTypeLike

#: A NumPy or Dask array whose last two axes are (y, x).
Array = Any
#: The shape of a kernel's result before (y, x), and its type.
Output = tuple[tuple[int, ...], DTypeLike]

#: Strips and their halos start on multiples of this, so block grids agree between strips.
ALIGNMENT = 16
_STRIP_PIXELS = 1_400_000


def strip_height(width: int) -> int:
    """Give the default rows per strip: a multiple of 256, which is a row of GeoTIFF tiles."""
    return 256 * max(1, _STRIP_PIXELS // (256 * width))


def map_strips(
    kernel: Callable[..., Sequence[np.ndarray]],
    *arrays: Array,
    outputs: Sequence[Output],
    halo: int = 0,
) -> list[Array]:
    """Apply ``kernel(*blocks)``, which returns one array per output on the blocks' own rows.

    Blocks carry at least `halo` more rows on each side, except at the image's edge. A kernel
    must not write to its blocks.

    >>> map_strips(lambda block: [block + 1], np.zeros((2, 2)), outputs=[((), float)])
    [array([[1., 1.],
           [1., 1.]])]
    """
    shape = arrays[0].shape[-2:]
    needs = partial(_with_halo, halo, shape[0])
    return remap_strips(partial(_trim, kernel), *arrays, outputs=outputs, shape=shape, needs=needs)


def remap_strips(
    kernel: Callable[..., Sequence[np.ndarray]],
    *arrays: Array,
    outputs: Sequence[Output],
    shape: tuple[int, int],
    needs: Callable[[slice], slice],
) -> list[Array]:
    """Build images of another `shape` with ``kernel(rows, needs(rows), *blocks)``.

    The kernel returns the output's `rows`, given the input's ``needs(rows)``.
    """
    strips = _strips(arrays, shape[0])
    tasks = _tasks(kernel, arrays, strips, needs)
    results = [
        da.concatenate(
            [
                da.from_delayed(task[index], (*leading, rows.stop - rows.start, shape[1]), dtype)
                for rows, task in zip(strips, tasks, strict=True)
            ],
            axis=-2,
        )
        for index, (leading, dtype) in enumerate(outputs)
    ]
    return results if any(map(dask.is_dask_collection, arrays)) else list(dask.compute(*results))


def survey_strips(kernel: Callable[..., Any], *arrays: Array, halo: int = 0) -> list[Delayed]:
    """Give, not yet computed, ``kernel(rows, block_rows, *blocks)`` for every strip."""
    height = arrays[0].shape[-2]
    return _tasks(kernel, arrays, _strips(arrays, height), partial(_with_halo, halo, height))


def _strips(arrays: Sequence[Array], height: int) -> list[slice]:
    chunked = [array.chunks[-2] for array in arrays if isinstance(array, da.Array)]
    if chunked and len(chunked[0]) > 1:
        step = _round_up(max(chunked[0]))
    else:
        step = strip_height(arrays[0].shape[-1])
    return [slice(top, min(top + step, height)) for top in range(0, height, step)]


def _tasks(
    kernel: Callable[..., Any],
    arrays: Sequence[Array],
    strips: Sequence[slice],
    needs: Callable[[slice], slice],
) -> list[Delayed]:
    windows = [needs(rows) for rows in strips]
    return [
        dask.delayed(kernel)(rows, window, *(_block(array, window) for array in arrays))
        for rows, window in zip(strips, windows, strict=True)
    ]


def _block(array: Array, rows: slice) -> Any:
    block = array[..., rows, :]
    if isinstance(block, da.Array):
        # Optimising each strip's graph apart would compute the chunks they share twice.
        return block.rechunk(-1).to_delayed(optimize_graph=False).item()
    return block


def _round_up(rows: int) -> int:
    return -(-rows // ALIGNMENT) * ALIGNMENT


def _with_halo(halo: int, height: int, rows: slice) -> slice:
    return slice(max(rows.start - _round_up(halo), 0), min(rows.stop + _round_up(halo), height))


def _trim(
    kernel: Callable[..., Sequence[np.ndarray]], rows: slice, window: slice, *blocks: np.ndarray
) -> list[np.ndarray]:
    inner = slice(rows.start - window.start, rows.stop - window.start)
    return [result[..., inner, :] for result in kernel(*blocks)]
