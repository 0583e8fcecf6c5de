"""Two-stage BM3D (Dabov, Foi, Katkovnik and Egiazarian, 2007)."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from spfusion.errors import SpfusionError
from spfusion.science.denoising.engine import Engine, over_strips, widen, within
from spfusion.science.denoising.filtering import RING_COLUMNS, filter_groups
from spfusion.science.denoising.matching import RADIUS, STEP, match
from spfusion.science.denoising.transforms import PATCH

#: How far a pixel's estimate in one stage reaches: to a reference, and on to its other matches.
_REACH = 2 * RADIUS + PATCH - 1
_MARGIN = RADIUS + STEP


def bm3d(planes: ArrayLike, sigma: float | Sequence[float]) -> np.ndarray:
    """Remove white Gaussian noise from an image.

    Parameters
    ----------
    planes
        (y, x), or (plane, y, x) with patches matched on the first plane. Pixels that are not
        finite come back as NaN and do not spread.
    sigma
        The noise's standard deviation in the image's units: one for all planes, or one for each.

    Returns
    -------
    numpy.ndarray
        float32, of the same shape.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(100, 10, (64, 64))
    >>> bool(bm3d(noisy, 10).std() < 2)
    True
    """
    image = np.asarray(planes, np.float32)
    if image.ndim not in (2, 3) or not image.size:
        raise SpfusionError(f"bm3d takes a (y, x) or (plane, y, x) image, not shape {image.shape}")
    stack = image.reshape(-1, *image.shape[-2:])
    sigmas = np.asarray(sigma, float).reshape(-1, 1, 1)
    if len(sigmas) not in (1, len(stack)) or not np.all((sigmas >= 0) & (sigmas < np.inf)):
        raise SpfusionError(f"bm3d takes one sigma of 0 or more, or one a plane, not {sigma}")
    # Noise below the rounding of float32 could overflow the scaled planes.
    peaks = np.abs(stack).max(axis=(1, 2), where=np.isfinite(stack), initial=1e-20, keepdims=True)
    denoiser = partial(_denoise_scaled, np.maximum(sigmas, 1e-7 * peaks).astype(np.float32))
    return over_strips(denoiser, stack, stack.shape[:1], BUILT_IN.halo).reshape(image.shape)


def _denoise_scaled(scale: np.ndarray, planes: np.ndarray, rows: slice) -> np.ndarray:
    return BUILT_IN(planes / scale, np.ones((len(planes), PATCH, PATCH)), rows) * scale


def two_stages(
    planes: np.ndarray, variances: np.ndarray, rows: slice, guides: int = 1
) -> np.ndarray:
    """Denoise finite planes as an `Engine` does, matching patches on the first `guides`."""
    window = widen(rows, 2 * _REACH, planes.shape[1])
    planes, rows = planes[:, window], within(rows, window)
    count, height, width = planes.shape
    # An odd number of cache lines a row keeps the rows of a patch from evicting each other.
    stride = (width + 2 * _MARGIN + RING_COLUMNS) // 16 * 16 | 16
    noisy = np.empty((count, height + 2 * _MARGIN + PATCH, stride), np.float32)
    inside = np.s_[:, _MARGIN : _MARGIN + height, _MARGIN : _MARGIN + width]
    noisy[inside] = planes
    _mirror(noisy, height, width)

    grid = _references(rows.start - _REACH, rows.stop + _REACH, height, width, -STEP)
    pilot = filter_groups([noisy], match(noisy[:guides], *grid), variances)
    _mirror(pilot, height, width)
    # The second grid lies between the points of the first, which spreads their errors.
    grid = _references(rows.start, rows.stop, height, width, -STEP // 2)
    return filter_groups([noisy, pilot], match(pilot[:guides], *grid), variances)[inside][:, rows]


BUILT_IN = Engine(two_stages, 2 * _REACH)


def _references(top: int, bottom: int, height: int, width: int, first: int) -> tuple[range, range]:
    """Give the padded corners, on the grid from `first`, of groups that can touch these rows."""
    start = _MARGIN + first
    skipped = max(top - RADIUS - PATCH - first + STEP, 0) // STEP * STEP
    pairs = -(-(width - first) // (2 * STEP))
    return (
        range(start + skipped, _MARGIN + min(bottom + RADIUS, height), STEP),
        range(start, start + 2 * STEP * pairs, STEP),
    )


def _mirror(padded: np.ndarray, height: int, width: int) -> None:
    """Fill the margins around a `height` by `width` image with its reflection."""
    for view, length in ((padded.swapaxes(1, 2), width), (padded, height)):
        inside = np.arange(_MARGIN, _MARGIN + length)
        source = np.pad(inside, (_MARGIN, view.shape[1] - _MARGIN - length), "symmetric")
        outside = np.r_[:_MARGIN, _MARGIN + length : view.shape[1]]
        view[:, outside] = view[:, source[outside]]
