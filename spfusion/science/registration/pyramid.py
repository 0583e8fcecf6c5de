"""A frame at halving resolutions, ready to be matched."""

from collections.abc import Sequence

import numpy as np

from spfusion.science.jit import kernel
from spfusion.science.registration.geometry import Box, magnification, similarity

#: Frames with a shorter side hold too little to be matched, or to be refused.
SMALLEST_SIDE = 24


class Pyramid:
    """A frame's `levels`, finest first, with NaN for no data and outside its `box`."""

    def __init__(self, strips: Sequence[np.ndarray], box: Box) -> None:
        frame = np.concatenate([strip[:, : box.right] for strip in strips], dtype=np.float32)
        frame[: box.top] = frame[:, : box.left] = np.nan
        self.box, self.levels = box, [frame[: box.bottom]]
        while min(self.levels[-1].shape) >= SMALLEST_SIDE:
            self.levels.append(_halve_and_mend(self.levels[-1]))

    def level_within(self, pixels: float) -> int:
        """Give the finest level with at most `pixels`, short of one too narrow to match."""
        return sum(level.size > pixels for level in self.levels[:-2])

    def seen_from(self, level: int, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the level that is as fine as the reference's `level`, and the matrix to it."""
        own = int(np.clip(level + round(np.log2(magnification(matrix))), 0, len(self.levels) - 1))
        return self.levels[own], np.linalg.inv(to_frame(own)) @ matrix @ to_frame(level)


def to_frame(level: int) -> np.ndarray:
    """Give the matrix from a level's pixels to the frame's."""
    return similarity(2**level, shift=((2**level - 1) / 2,) * 2)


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
