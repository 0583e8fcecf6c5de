"""Removing hot and dead pixels, before resampling smears them into false polarization."""

from functools import partial

import numpy as np
import xarray as xr

from spfusion.science.jit import kernel
from spfusion.science.strips import map_strips

#: A defect stands this many times its neighbours' range outside it. Noise does so once in 10^5.
_ISOLATION = 3.0
#: A lens gives a point's four nearest neighbours more than this share of its height.
_SPREAD = 0.08


def remove_hot_pixels(calibrated: xr.Dataset) -> xr.Dataset:
    """Replace the lone hot and dead pixels of every frame, which then count as unsaturated."""
    repaired = calibrated.copy()
    for name in {"polarized", "spectral"} & set(calibrated.data_vars):
        stacks = calibrated[name], calibrated[f"{name}_saturated"]
        # Frame by frame, so that registration can read one without the others.
        frames = [
            map_strips(
                partial(_repair_strip, float(step)),
                *(stack.data[index] for stack in stacks),
                outputs=[((), np.float32), ((), bool)],
                halo=1,
            )
            for index, step in np.ndenumerate(calibrated[f"{name}_step"].values)
        ]
        for stack, images in zip(stacks, zip(*frames, strict=True), strict=True):
            repaired[stack.name] = stack.copy(data=np.stack(images).reshape(stack.shape))
    return repaired


def _repair_strip(step: float, frame: np.ndarray, saturated: np.ndarray) -> list[np.ndarray]:
    repaired = repair_frame(frame, step)
    return [repaired, saturated & ~(repaired < frame)]


def repair_frame(frame: np.ndarray, step: float) -> np.ndarray:
    """Give a (y, x) frame as float32, each defect replaced by the mean of its nearest neighbours.

    A defect lies far outside the range of its eight neighbours, taken as at least two counts of
    size `step`, and lacks the skirt that a lens gives to a real point of light.

    >>> repair_frame(np.array([[5, 5, 5], [5, 90, 5], [5, 5, 5]]), step=1)[1]
    array([5., 5., 5.], dtype=float32)
    """
    repaired = frame.astype(np.float32, order="C")
    if min(frame.shape) > 1:
        _repair(np.pad(repaired, 1, mode="reflect"), np.float32(2 * step), repaired)
    return repaired


@kernel
def _repair(padded: np.ndarray, least_range: np.float32, repaired: np.ndarray) -> None:
    quarter, isolation, spread = np.float32(0.25), np.float32(_ISOLATION), np.float32(_SPREAD)
    for y in range(repaired.shape[0]):
        above, row, below, result = padded[y], padded[y + 1], padded[y + 2], repaired[y]
        for x in range(len(result)):
            value, a, b, c, d = row[x + 1], above[x + 1], below[x + 1], row[x], row[x + 2]
            e, f, g, h = above[x], above[x + 2], below[x], below[x + 2]
            low, high = min(a, b, c, d, e, f, g, h), max(a, b, c, d, e, f, g, h)
            sides, corners = quarter * (a + b + c + d), quarter * (e + f + g + h)
            margin = isolation * max(high - low, least_range)
            lone = (value > high + margin) | (value < low - margin)
            # Any NaN makes this false.
            sharp = (sides - corners) / (value - corners) < spread
            result[x] = sides if lone & sharp else value
