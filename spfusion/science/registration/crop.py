"""Finding the borders of a frame that hold no picture, and the window that all frames cover."""

import math
from collections.abc import Sequence

import numpy as np

from spfusion.science.registration.geometry import Box, project

#: A ragged border is cut off if that keeps this share of the frame's data.
_LEAST_KEPT = 0.85
#: Rounding in a matrix must not cost a row of pixels.
_SLACK = 1e-6


def row_spans(image: np.ndarray) -> np.ndarray:
    """Give, as ``(2, row)``, the column where each row's data starts and the one after its end."""
    valid = np.isfinite(image)
    width = image.shape[1]
    spans = np.stack([valid.argmax(axis=1), width - valid[:, ::-1].argmax(axis=1)])
    spans[:, ~valid.any(axis=1)] = [[width], [0]]
    return spans


def bounding_box(spans: np.ndarray) -> Box:
    """Give the smallest box that holds all data; it is empty if there is none."""
    rows = np.flatnonzero(spans[1])
    if not rows.size:
        return Box(0, 0, 0, 0)
    return Box(int(spans[0].min()), int(rows[0]), int(spans[1].max()), int(rows[-1]) + 1)


def content_box(spans: np.ndarray) -> Box:
    """Give the largest box clear of the no-data border, if the border is thin, else all data."""
    bounds = bounding_box(spans)
    if bounds.height < 3:
        return bounds
    starts, stops = spans[:, bounds.top : bounds.bottom]
    depth = math.ceil(bounds.height * (1 - _LEAST_KEPT))
    lefts, rights = _extreme_after_trims(starts, depth), -_extreme_after_trims(-stops, depth)
    areas = (rights - lefts) * (bounds.height - np.add.outer(range(depth), range(depth)))
    top, bottom = best = np.unravel_index(areas.argmax(), areas.shape)
    if areas[best] < _LEAST_KEPT * (stops - starts).clip(0).sum():
        return bounds
    return Box(*map(int, (lefts[best], bounds.top + top, rights[best], bounds.bottom - bottom)))


def common_window(
    boxes: Sequence[Box], matrices: Sequence[np.ndarray], margins: Sequence[float]
) -> Box:
    """Give the box of the reference grid that lies `margins` inside every frame's box."""
    corners = [
        np.sort(project(np.linalg.inv(matrix), box.corners(margin)), axis=0)
        for box, matrix, margin in zip(boxes, matrices, margins, strict=True)
    ]
    left, top = np.ceil(np.max([inner[1] for inner in corners], axis=0) - _SLACK)
    right, bottom = np.floor(np.min([inner[2] for inner in corners], axis=0) + _SLACK) + 1
    return Box(int(left), int(top), int(right), int(bottom))


def _extreme_after_trims(values: np.ndarray, depth: int) -> np.ndarray:
    """Give the maximum of `values` without its first i and last j, for i and j below `depth`."""
    middle = len(values) // 2
    upper = np.maximum.accumulate(values[middle::-1])[::-1]
    lower = np.maximum.accumulate(values[middle:])[::-1]
    return np.maximum.outer(upper[:depth], lower[:depth])
