"""Malus's law as a witness: with four angles or more, frames out of place do not obey it."""

from collections.abc import Sequence
from itertools import combinations

import cv2
import numpy as np

from spfusion.science.registration.resampling import resample

#: A small view of a frame, and the matrix from its pixels to the frame's.
Thumbnail = tuple[np.ndarray, np.ndarray]

#: Frames obey the law if what it cannot explain is below this share of how they differ.
_OBEYED = 0.35


def misfit_basis(angles: Sequence[float] | np.ndarray) -> np.ndarray:
    """Give the orthonormal sums over `angles` that are zero for any polarization.

    >>> abs(misfit_basis([0, 45, 90, 135])).round(3)
    array([[0.5, 0.5, 0.5, 0.5]], dtype=float32)
    """
    phase = 2 * np.radians(angles)
    design = np.stack([np.ones_like(phase), np.cos(phase), np.sin(phase)], axis=1)
    return np.linalg.svd(design)[0][:, 3:].T.astype(np.float32)


def fits_unmoved(
    angles: Sequence[float], thumbnails: Sequence[Thumbnail], matrices: Sequence[np.ndarray] | None
) -> bool:
    """Tell whether frames obey the law as they are, and clearly less well at `matrices`.

    A pattern of polarization can look like a moved object, or like another scene.
    """
    views = [_views(thumbnails, [np.eye(3)] * len(angles))]
    if matrices is not None:
        views.append(_views(thumbnails, matrices))
    shared = np.isfinite(views).all(axis=(0, 1))
    if not shared.any():
        return False
    unmoved, *moved = (np.std(misfit_basis(angles) @ view[:, shared]) for view in views)
    # Two frames that are alike would cancel in the law's sums, wherever the others lay.
    spread = min(np.std(a - b) for a, b in combinations(views[0][:, shared], 2)) / 2**0.5
    return unmoved < _OBEYED * spread and all(2 * unmoved + 0.02 * spread < m for m in moved)


def _views(thumbnails: Sequence[Thumbnail], matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Give the frames' detail, less their shading, on the first thumbnail's grid."""
    first, to_frame = thumbnails[0]
    views = np.empty((len(thumbnails), *first.shape), np.float32)
    for (image, to_own_frame), matrix, view in zip(thumbnails, matrices, views, strict=True):
        resample(image, np.linalg.inv(to_own_frame) @ matrix @ to_frame, (0, 0), view)
        view[...] = cv2.GaussianBlur(view, (3, 3), 1) - cv2.GaussianBlur(view, (9, 9), 3)
    return views
