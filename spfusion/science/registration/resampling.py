"""Resampling that blurs by the same amount wherever a sample falls between pixels.

An ordinary interpolator copies at whole pixels and blurs at half pixels, so two frames of one
edge come out differently and the edge reads as polarized. Here the six taps of every sub-pixel
phase are fitted to the frequency response of one mild filter, `BLUR`.
"""

import math

import numpy as np

from spfusion.science.jit import kernel

#: What resampling does to an image and to its noise, along each axis.
BLUR = np.array([-1, 4, 10, 4, -1]) / 16
#: How far from a sample, in pixels, its taps can lie.
REACH = 3

_PHASES = 1024


def _fit_taps() -> np.ndarray:
    frequency = np.linspace(0, np.pi, 65)[:, None]
    response = np.cos(frequency * np.arange(-2, 3)) @ BLUR[:, None]
    # Images have most of their energy at low frequencies.
    weight = 1 / (frequency + 0.02)
    basis = weight * np.exp(1j * frequency * np.arange(1 - REACH, 1 + REACH))
    wanted = weight * response * np.exp(1j * frequency * np.arange(_PHASES) / _PHASES)
    taps = np.linalg.solve((basis.conj().T @ basis).real, (basis.conj().T @ wanted).real).T
    return np.ascontiguousarray(taps / taps.sum(axis=1, keepdims=True), np.float32)


_TAPS = _fit_taps()


def resample(
    source: np.ndarray,
    matrix: np.ndarray,
    corner: tuple[int, int],
    out: np.ndarray,
    first_row: int = 0,
) -> None:
    """Fill `out` with the float32 `source` at ``matrix @ (column, row, 1)``.

    `out` starts at the ``(column, row)`` `corner` of its grid and `source` at `first_row` of its
    own, so that a strip gets exactly the values of the whole image. A sample is NaN if one of its
    taps is NaN or outside `source`. `matrix` must turn by less than 45 degrees.
    """
    _resample(np.ascontiguousarray(source), first_row, matrix, *corner, _TAPS, out)


@kernel(fastmath={"contract"})
def _resample(
    source: np.ndarray,
    first_row: int,
    matrix: np.ndarray,
    left: int,
    top: int,
    taps: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each output row is a straight line in the source: filter across it, then along it."""
    width = source.shape[1]
    line = np.empty(width, np.float32)
    positions = np.empty(out.shape[1], np.int32)
    for row in range(out.shape[0]):
        x, y, w = matrix[:, 0] * left + matrix[:, 1] * (top + row) + matrix[:, 2]
        dx, dy, dw = matrix[:, 0]
        for column in range(len(positions)):
            position = min(max((x + dx * column) / (w + dw * column), 0.0), width)
            positions[column] = position * _PHASES + 0.5
        start = max(positions.min() // _PHASES + 1 - REACH, 0)
        stop = min(positions.max() // _PHASES + 1 + REACH, width)
        slope = (dy * w - y * dw) / (dx * w - x * dw)
        _filter_across(source, first_row, y / w - slope * x / w, slope, start, stop, taps, line)
        _filter_along(line, positions, taps, out[row])


@kernel(fastmath={"contract"})
def _filter_across(
    source: np.ndarray,
    first_row: int,
    intercept: float,
    slope: float,
    start: int,
    stop: int,
    taps: np.ndarray,
    line: np.ndarray,
) -> None:
    for column in range(start, stop):
        position = math.floor((intercept + slope * column) * _PHASES + 0.5)
        first = position // _PHASES + 1 - REACH - first_row
        total = np.float32(np.nan)
        if 0 <= first <= len(source) - 2 * REACH:
            total = np.float32(0)
            phase = np.uint64(position % _PHASES)
            for tap in range(2 * REACH):
                total += taps[phase, tap] * source[np.uint64(first + tap), np.uint64(column)]
        line[np.uint64(column)] = total


@kernel(fastmath={"contract"})
def _filter_along(
    line: np.ndarray, positions: np.ndarray, taps: np.ndarray, out: np.ndarray
) -> None:
    for column, position in enumerate(positions):
        first = position // _PHASES + 1 - REACH
        total = np.float32(np.nan)
        if 0 <= first <= len(line) - 2 * REACH:
            total = np.float32(0)
            phase = np.uint64(position % _PHASES)
            for tap in range(2 * REACH):
                total += taps[phase, tap] * line[np.uint64(first + tap)]
        out[column] = total
