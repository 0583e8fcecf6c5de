"""A frame at halving resolutions, ready to be matched."""

import cv2
import numpy as np

from spfusion.science.jit import kernel
from spfusion.science.registration.crop import content_box, row_spans
from spfusion.science.registration.geometry import similarity

#: Frames with a shorter side hold too little to be matched, or to be refused.
SMALLEST_SIDE = 24
#: Detail counts if it is this many times stronger than noise of the frame's grain would be.
_DETAIL_OVER_NOISE = 3.0


class Pyramid:
    """A frame's `levels`, finest first, with NaN for no data, and what is known of its content."""

    def __init__(self, frame: np.ndarray) -> None:
        self.spans = row_spans(frame)
        box = content_box(self.spans)
        self.levels = [np.full((box.bottom, box.right), np.nan, np.float32)]
        inside = np.s_[box.top : box.bottom, box.left : box.right]
        self.levels[0][inside] = frame[inside]
        while min(self.levels[-1].shape) >= SMALLEST_SIDE:
            self.levels.append(_halve_and_mend(self.levels[-1]))
        self.too_small = min(box.width, box.height) < SMALLEST_SIDE
        self.featureless = self.too_small or not self._has_detail()

    def level_within(self, pixels: float) -> int:
        """Give the finest level with at most `pixels`, short of one too narrow to match."""
        return min(sum(level.size > pixels for level in self.levels), len(self.levels) - 2)

    def _has_detail(self) -> bool:
        """Tell whether contrast outlasts averaging: that of noise halves with every level."""
        first = max(self.level_within(100_000) - 1, 0)
        contrasts = [_contrast(level) for level in self.levels[first : first + 5]]
        rounding = 1e-5 * np.abs(np.nan_to_num(self.levels[-1])).max()
        grains = np.maximum([level[0] for level in contrasts], rounding)
        return any(
            strong > _DETAIL_OVER_NOISE * grains[0] / 2**up
            for up, (_, strong) in enumerate(contrasts)
        )


def to_frame(level: int) -> np.ndarray:
    """Give the matrix from a level's pixels to the frame's."""
    return similarity(2**level, shift=((2**level - 1) / 2,) * 2)


def _contrast(image: np.ndarray) -> tuple[float, float]:
    """Give the typical and the root-mean-square size of the finest detail."""
    taps = np.array([1, -4, 6, -4, 1], np.float32)
    across, down = cv2.filter2D(image, -1, taps[None]), cv2.filter2D(image, -1, taps[:, None])
    detail = np.abs(np.stack([across, down])[:, 2:-2, 2:-2])
    detail = detail[np.isfinite(detail)].astype(float)
    return (1.25 * detail.mean(), np.sqrt(np.mean(detail**2))) if detail.size else (0, 0)


@kernel
def _halve_and_mend(image: np.ndarray) -> np.ndarray:
    """Average the data of every 2x2 block, and fill the block's own gaps with that average."""
    half = np.empty((image.shape[0] // 2, image.shape[1] // 2), np.float32)
    for y in range(half.shape[0]):
        upper, lower = image[2 * y], image[2 * y + 1]
        for x in range(half.shape[1]):
            half[y, x] = (upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]) / 4
        for x in range(half.shape[1]):
            if not np.isfinite(half[y, x]):
                half[y, x] = _mend(image, 2 * y, 2 * x)
    return half


@kernel
def _mend(image: np.ndarray, top: int, left: int) -> float:
    block = ((top, left), (top, left + 1), (top + 1, left), (top + 1, left + 1))
    total, count = 0.0, 0
    for pixel in block:
        if np.isfinite(image[pixel]):
            total, count = total + image[pixel], count + 1
    for pixel in block:
        if not np.isfinite(image[pixel]):
            image[pixel] = total / count
    return total / count
