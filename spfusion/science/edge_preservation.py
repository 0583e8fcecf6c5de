"""Qabf (Xydeas and Petrovic, 2000): how much of the sources' edges the fused image keeps."""

import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from spfusion.science.jit import kernel
from spfusion.science.similarity import Pair, whole_windows

# The two sigmoids are tabulated, since exp and atan at every pixel would be most of the cost.
_STEPS = 4096
_RATIO = np.linspace(0, 1, _STEPS + 1)
_ALIGNMENT = np.arctan2(_RATIO, 1 - _RATIO) / (np.pi / 2)
_STRENGTH_KEPT = (0.9994 / (1 + np.exp(-15 * (_RATIO - 0.5)))).astype(np.float32)
_ORIENTATION_KEPT = (0.9879 / (1 + np.exp(-22 * (_ALIGNMENT - 0.8)))).astype(np.float32)


def edge_sums(
    images: Mapping[str, np.ndarray], valid: np.ndarray, pairs: Sequence[Pair], rows: slice
) -> dict[Pair, np.ndarray]:
    """Give, per (source, fused) pair and per row, the source's edge strength and the part kept."""
    near = slice(max(rows.start - 1, 0), rows.stop + 1)
    inner = slice(rows.start - near.start, rows.stop - near.start)
    whole = whole_windows(valid[near], 3)[inner]
    gradients = {
        name: [part[inner] for part in cv2.spatialGradient(image[near])]
        for name, image in images.items()
    }
    return {
        (source, fused): _edge_rows(*gradients[source], *gradients[fused], whole)
        for source, fused in pairs
    }


def qabf(sums: np.ndarray) -> float:
    """Give the share of edge strength that is kept, or NaN where the sources have no edge."""
    strength, kept = sums
    return float(kept / strength) if strength else math.nan


@kernel(fastmath=True)
def _edge_rows(
    source_x: np.ndarray,
    source_y: np.ndarray,
    fused_x: np.ndarray,
    fused_y: np.ndarray,
    whole: np.ndarray,
) -> np.ndarray:
    height, width = whole.shape
    sums = np.zeros((height, 2))
    weight = np.empty(width, np.float32)
    ratio, turn = np.empty(width, np.uint16), np.empty(width, np.uint16)
    for y in range(height):
        # Two loops, so that the first is vectorised in spite of the second's look-ups.
        for x in range(width):
            sx, sy = np.float32(source_x[y, x]), np.float32(source_y[y, x])
            fx, fy = np.float32(fused_x[y, x]), np.float32(fused_y[y, x])
            source, fused = np.sqrt(sx * sx + sy * sy), np.sqrt(fx * fx + fy * fy)
            along, across = abs(sx * fx + sy * fy), abs(sx * fy - sy * fx)
            weight[x] = source * np.float32(whole[y, x])
            ratio[x] = _step(min(source, fused), max(source, fused))
            turn[x] = _step(along, along + across)
        strength = kept = np.float32(0)
        for x in range(width):
            strength += weight[x]
            kept += weight[x] * _STRENGTH_KEPT[ratio[x]] * _ORIENTATION_KEPT[turn[x]]
        sums[y, 0], sums[y, 1] = strength, kept
    return sums


@kernel(fastmath=True, inline="always")
def _step(part: np.float32, total: np.float32) -> np.int32:
    """Give the table's entry for part / total. Gradients are integers: a total is 0, or from 1."""
    return np.int32(np.float32(_STEPS) * part / max(total, np.float32(1)) + np.float32(0.5))
