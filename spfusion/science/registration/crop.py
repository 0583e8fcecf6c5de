"""Finding the borders of a frame that hold no picture, and the window that all frames cover."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import dask
import numpy as np
from dask.delayed import Delayed

from spfusion.science.registration.exposures import Exposure
from spfusion.science.registration.geometry import Box, project
from spfusion.science.strips import survey_strips

#: A ragged border is cut off if that keeps this share of the frame's data.
_LEAST_KEPT = 0.85
#: Black padding is at most this deep, in pixels and as a share of the frame's shorter side.
_DEEPEST_PADDING, _DEEPEST_SHARE = 48, 1 / 16
#: It lines this share of an edge, and keeps its depth over this many pixels.
_PADDED_SHARE, _STRETCH = 0.4, 16
#: Rounding in a matrix must not cost a row of pixels.
_SLACK = 1e-6


class Footprint(NamedTuple):
    """The box that `bounds` a frame's data, and the `content` within its ragged borders."""

    bounds: Box
    content: Box


def survey_footprint(exposure: Exposure) -> Delayed:
    """Give the `Footprint` of an exposure, not yet computed."""
    depth = min(_DEEPEST_PADDING, int(min(exposure.grey.shape) * _DEEPEST_SHARE))
    strips = survey_strips(partial(_outline, 2 * depth + 1), exposure.grey, *exposure.images)
    return dask.delayed(_footprint)(strips, exposure.grey.shape)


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


class _Outline(NamedTuple):
    """A strip's `_row_spans`, and its zeros near each side as (channel, inwards, along)."""

    spans: np.ndarray
    left: np.ndarray
    top: np.ndarray
    right: np.ndarray
    bottom: np.ndarray


def _outline(
    depth: int, rows: slice, window: slice, grey: np.ndarray, *channels: np.ndarray
) -> _Outline:
    sides = zip(*((c.T, c, c.T[::-1], c[::-1]) for c in channels), strict=True)
    zeros = (np.array([view[:depth] == 0 for view in side]) for side in sides)
    return _Outline(_row_spans(grey), *zeros)


def _paddings(strips: list[_Outline]) -> list[int]:
    """Give the deepest padding of any channel at the left, top, right and bottom."""
    _, lefts, tops, rights, bottoms = zip(*strips, strict=True)
    left, right = np.concatenate(lefts, axis=2), np.concatenate(rights, axis=2)
    top, bottom = (np.hstack(ends)[:, : left.shape[1]] for ends in (tops, bottoms[::-1]))
    return [max(map(_padding, side)) for side in (left, top, right, bottom)]


def _row_spans(block: np.ndarray) -> np.ndarray:
    """Give, as ``(2, row)``, the column where each row's data starts and the one after its end."""
    valid = np.isfinite(block)
    width = block.shape[1]
    spans = np.stack([valid.argmax(axis=1), width - valid[:, ::-1].argmax(axis=1)])
    spans[:, ~valid.any(axis=1)] = [[width], [0]]
    return spans


def _padding(black: np.ndarray) -> int:
    """Give the depth of the zeros that pad one channel; `black` runs inwards along its first axis.

    Shadow has zeros too, but they do not end in unbroken light along a stretch of the edge.
    """
    deepest = len(black) // 2
    depths = (black * np.arange(1, len(black) + 1)[:, None]).max(axis=0)
    depths[(depths > deepest) | (black.sum(axis=0) < depths / 2)] = 0
    if len(depths) < _STRETCH or np.mean(depths > 0) < _PADDED_SHARE:
        return 0
    return int(np.lib.stride_tricks.sliding_window_view(depths, _STRETCH).min(axis=1).max())


def _footprint(strips: list[_Outline], shape: tuple[int, int]) -> Footprint:
    spans = np.hstack([strip.spans for strip in strips])
    rows = np.flatnonzero(spans[1])
    if not rows.size:
        return Footprint(Box(0, 0, 0, 0), Box(0, 0, 0, 0))
    bounds = Box(int(spans[0].min()), int(rows[0]), int(spans[1].max()), int(rows[-1]) + 1)
    left, top, right, bottom = _paddings(strips)
    inner = _within_borders(spans, bounds)
    content = Box(
        max(inner.left, left),
        max(inner.top, top),
        min(inner.right, shape[1] - right),
        min(inner.bottom, shape[0] - bottom),
    )
    return Footprint(bounds, content if min(content.width, content.height) > 0 else bounds)


def _within_borders(spans: np.ndarray, bounds: Box) -> Box:
    """Give the largest box clear of the no-data border if that border is thin, else `bounds`."""
    starts, stops = spans[:, bounds.top : bounds.bottom]
    depth = math.ceil(bounds.height * (1 - _LEAST_KEPT))
    lefts, rights = _largest_after_trims(starts, depth), -_largest_after_trims(-stops, depth)
    areas = (rights - lefts) * (bounds.height - np.add.outer(range(depth), range(depth)))
    top, bottom = best = np.unravel_index(areas.argmax(), areas.shape)
    if areas[best] < _LEAST_KEPT * (stops - starts).clip(0).sum():
        return bounds
    return Box(*map(int, (lefts[best], bounds.top + top, rights[best], bounds.bottom - bottom)))


def _largest_after_trims(values: np.ndarray, depth: int) -> np.ndarray:
    """Give the maximum of `values` without its first i and last j, for i and j below `depth`."""
    middle = len(values) // 2
    upper = np.maximum.accumulate(values[middle::-1])[::-1]
    lower = np.maximum.accumulate(values[middle:])[::-1]
    return np.maximum.outer(upper[:depth], lower[:depth])
