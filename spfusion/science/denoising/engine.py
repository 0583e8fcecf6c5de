"""What every way of running BM3D shares: strips with halos, and pixels without data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from spfusion.science.strips import ALIGNMENT, Array, remap_strips

#: Wide enough to fill every patch that holds a pixel of data.
_FILL = cv2.getGaussianKernel(15, 2.5)


@dataclass(frozen=True)
class Engine:
    """A denoiser of finite planes, made safe for planes with gaps."""

    denoise: Callable[[np.ndarray, np.ndarray, slice], np.ndarray]
    reach: int
    """How many rows away a pixel can change the result."""

    @property
    def halo(self) -> int:
        return self.reach + len(_FILL) // 2

    def __call__(self, planes: np.ndarray, variances: np.ndarray, rows: slice) -> np.ndarray:
        """Give `rows` of float32 (plane, y, x) `planes` denoised, and NaN where not finite.

        `variances` (plane, 8, 8) is the noise in each DCT coefficient, and should be about 1.
        """
        gaps = ~np.isfinite(planes)
        if not gaps.any():
            return self.denoise(planes, variances, rows)
        result = self.denoise(_fill(planes, gaps), variances, rows)
        result[gaps[:, rows]] = np.nan
        return result


def _fill(planes: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Continue each plane smoothly into its gaps, whose edges would otherwise ring."""
    filled = np.where(gaps, np.float32(0), planes)
    for plane, missing in zip(filled, gaps, strict=True):
        total = cv2.sepFilter2D(plane, -1, _FILL, _FILL)
        weight = cv2.sepFilter2D((~missing).astype(np.float32), -1, _FILL, _FILL)
        np.divide(total, weight, out=plane, where=missing & (weight > 0))
    return filled


def over_strips(
    denoiser: Callable[[np.ndarray, slice], np.ndarray],
    images: Array,
    leading: tuple[int, ...],
    halo: int,
) -> Array:
    """Apply ``denoiser(block, rows)``, which gives those rows as float32 (*leading, y, x).

    Unlike `map_strips`, this lets it skip the work that only the halo would need.
    """
    shape = images.shape[-2:]
    needs = partial(widen, by=halo, height=shape[0])
    kernel, outputs = partial(_on_strip, denoiser), [(leading, np.float32)]
    return remap_strips(kernel, images, outputs=outputs, shape=shape, needs=needs)[0]


def _on_strip(denoiser: Callable, rows: slice, window: slice, block: np.ndarray) -> list:
    return [denoiser(block, within(rows, window))]


def widen(rows: slice, by: int, height: int) -> slice:
    """Add at least `by` rows on each side, starting where the grids of all strips agree."""
    return slice(max(rows.start - by, 0) // ALIGNMENT * ALIGNMENT, min(rows.stop + by, height))


def within(rows: slice, window: slice) -> slice:
    """Count `rows` from the top of `window`."""
    return slice(rows.start - window.start, rows.stop - window.start)
