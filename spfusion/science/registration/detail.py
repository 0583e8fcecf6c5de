"""How much a frame has to be matched by: nothing, perhaps something, or enough to insist."""

from enum import IntEnum

import cv2
import numpy as np

from spfusion.science.registration.pyramid import SMALLEST_SIDE, Pyramid
from spfusion.science.registration.search import Correlator

#: Detail is clear at this multiple of what the frame's noise would leave on a level.
_OVER_NOISE = 4.0
#: How much less noise the finest level may show than it holds.
_SMOOTHED = 2.5
#: Detail below this share of the frame's contrast is only the curvature of its shading.
_SHADING = 0.01
#: A frame with fewer pixels must also be this distinct from shifted copies of itself.
_SMALL_PIXELS, _DISTINCT = 128 * 128, 25.0
#: A fourth difference: it keeps the size of white noise and cancels smooth shading.
_TAPS = np.array([[1, -4, 6, -4, 1]], np.float32) / 70**0.5


class Detail(IntEnum):
    """What a frame shows."""

    NONE = 0  # flat, smoothly shaded or tiny: never moved
    FAINT = 1  # perhaps only noise: moved if it matches, else left alone
    CLEAR = 2  # an error if it matches nothing


def grade_detail(frame: Pyramid) -> Detail:
    """Grade a frame by whether its finest detail outlasts averaging, as noise does not."""
    if min(frame.box.width, frame.box.height) < SMALLEST_SIDE:
        return Detail.NONE
    levels = frame.levels[frame.level_within(400_000) : -1][:5]
    differences = [_differences(level) for level in levels]
    if not differences[0].size:
        return Detail.NONE
    strengths = np.array([cv2.norm(d) / max(d.size, 1) ** 0.5 for d in differences])
    values = levels[-1][np.isfinite(levels[-1])].astype(float)
    sharp = strengths > _SHADING * values.std() + 1e-6 * abs(values.mean())
    if not sharp.any():
        return Detail.NONE
    # Demosaicking and compression smooth the noise of the finest level, so the next is asked too.
    finest, *coarser = (1.48 * np.median(np.abs(d[::5])) for d in differences[:2] if d.size)
    noise = min([_SMOOTHED * finest, *(2 * grain for grain in coarser)])
    clear = (sharp & (strengths > _OVER_NOISE * noise / 2.0 ** np.arange(len(levels)))).any()
    return Detail.CLEAR if clear and _is_distinct(frame) else Detail.FAINT


def _differences(image: np.ndarray) -> np.ndarray:
    both = np.stack([cv2.filter2D(image, -1, taps)[2:-2, 2:-2] for taps in (_TAPS, _TAPS.T)])
    return both[np.isfinite(both)]


def _is_distinct(frame: Pyramid) -> bool:
    if frame.levels[0].size >= _SMALL_PIXELS:
        return True
    return Correlator(frame, frame, _SMALL_PIXELS).agreement(np.eye(3)).significance > _DISTINCT
