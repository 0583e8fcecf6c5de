"""Carrying groups of patches from the image to `Stage.shrink`, and their estimates back.

Each pixel lies in sixteen patches on average, so the vertical half of their transform is done once,
for every position, and so is its inverse. The results live in rings that hold just the rows within
reach, for one narrow tile at a time, and so stay in cache. There a patch is 64 floats in a row.
"""

from typing import NamedTuple

import cv2
import numpy as np

from spfusion.science.denoising.matching import GROUP, RADIUS, SHIFTS, STEP, Matches
from spfusion.science.denoising.shrinkage import HARD, WIENER, Stage
from spfusion.science.denoising.transforms import PATCH
from spfusion.science.denoising.vectors import (
    HALF,
    INDEX,
    LANES,
    Memory,
    Value,
    repeat,
    splat,
    stack,
    traced,
    transpose_halves,
    when,
)
from spfusion.science.jit import kernel

_WINDOW = np.kaiser(PATCH, 2).astype(np.float32)
#: References are filtered two at a time, one in each half of a vector.
_TILE_PAIRS = 8
_RING_ROWS = 2 * RADIUS + 1
#: A tile's references and all their matches span this many pixels, in whole vectors.
RING_COLUMNS = -(-(STEP * (2 * _TILE_PAIRS - 1) + 2 * RADIUS + PATCH) // LANES) * LANES
_RING_SIZE = _RING_ROWS * RING_COLUMNS * PATCH


def filter_groups(images: list[np.ndarray], matches: Matches, variances: np.ndarray) -> np.ndarray:
    """Filter by hard threshold or, given a pilot estimate, by Wiener's gain.

    Parameters
    ----------
    images
        The noisy image, then the pilot if any: (plane, y, x), contiguous float32. They reach
        `RING_COLUMNS` beyond the last reference.
    matches
        For an even number of references a row.
    variances
        (plane, 8, 8): the noise in each DCT coefficient.

    Returns
    -------
    numpy.ndarray
        The weighted mean of the filtered patches, and NaN where there is none.
    """
    stage, run = (HARD, _hard) if len(images) == 1 else (WIENER, _wiener)
    sums, weights = np.zeros_like(images[0]), np.zeros_like(images[0])
    rings = np.empty((len(images) + 1) * len(sums) * _RING_SIZE + LANES, np.float32)
    rings = rings[-rings.ctypes.data // rings.itemsize % LANES :]  # start on a cache line
    grid = np.array([matches.ys.start, matches.xs.start, len(matches.xs) // 2])
    run(
        images[0],
        images[-1],
        matches.best,
        SHIFTS,
        grid,
        stage.tables(variances),
        rings,
        sums,
        weights,
    )
    # The kernels leave each patch's weight at its corner; this spreads it under the window.
    for plane in weights:
        cv2.sepFilter2D(plane, -1, _WINDOW, _WINDOW, plane, anchor=(PATCH - 1, PATCH - 1))
    with np.errstate(invalid="ignore"):
        return np.divide(sums, weights, out=sums)


@kernel
def _hard(*arrays: np.ndarray) -> None:
    _trace_hard(arrays)


@kernel
def _wiener(*arrays: np.ndarray) -> None:
    _trace_wiener(arrays)


@traced
def _trace_hard(noisy: Memory, _: Memory, *rest: Memory) -> None:
    _Filter(HARD, [noisy], *rest).run()


@traced
def _trace_wiener(noisy: Memory, pilot: Memory, *rest: Memory) -> None:
    _Filter(WIENER, [noisy, pilot], *rest).run()


class _Filter(NamedTuple):
    """Writes a stage's code. Rows and columns count from the corner of a tile's reach."""

    stage: Stage
    images: list[Memory]
    best: Memory
    shifts: Memory
    grid: Memory  # the first reference's row and column, and the pairs of them in a row
    tables: Memory
    rings: Memory  # for each plane: one for each image, and last the sum of the estimates
    sums: Memory
    weights: Memory

    def run(self) -> None:
        top, left, pairs = (self.grid[index] for index in range(3))
        for tile in repeat((pairs + (_TILE_PAIRS - 1)) / _TILE_PAIRS):
            first = tile * _TILE_PAIRS
            origin = (top - RADIUS) * self.sums.shape[2] + left - RADIUS + first * (2 * STEP)
            rest = pairs - first
            self._run_tile(origin, first, rest.if_above(_TILE_PAIRS, _TILE_PAIRS, rest))

    def _run_tile(self, origin: Value, first: Value, pairs: Value) -> None:
        """Roll the rings down a tile. A row of references is filtered when its reach is in them."""
        planes, height, width = self.sums.shape
        span = (self.best.shape[0] - 1) * STEP + _RING_ROWS
        for newest in repeat(span + 2 * RADIUS):
            oldest = newest - 2 * RADIUS
            with when(newest < span):
                for plane in repeat(planes):
                    self._enter(plane, newest, origin + (plane * height + newest) * width)
                with when(oldest >= 0), when(oldest % STEP < 1):
                    for pair in repeat(pairs):
                        self._filter_pair(self._corners(oldest, first, pair, origin))
            with when(oldest >= 0):
                for plane in repeat(planes):
                    self._leave(plane, oldest, origin + (plane * height + oldest) * width)

    def _ring(self, plane: Value | int, image: int) -> Memory:
        return self.rings + (plane * (len(self.images) + 1) + image) * _RING_SIZE

    def _enter(self, plane: Value, y: Value, start: Value) -> None:
        """Transform the columns of eight pixels that hang from a row, and clear their sums."""
        for run in repeat(RING_COLUMNS // LANES):
            place = _place(y, run * LANES)
            for index, image in enumerate(self.images):
                pixels = image + (start + run * LANES)
                rows = [pixels.load(self.sums.shape[2] * n) for n in range(PATCH)]
                ring = self._ring(plane, index) + place
                for x, vector in enumerate(transpose_halves(self.stage.transform(rows))):
                    ring.store(x * PATCH, vector.half(0))
                    ring.store((x + HALF) * PATCH, vector.half(1))
            for n in range(PATCH):
                self._ring(plane, len(self.images)).store(place + n * LANES, splat(0.0))

    def _leave(self, plane: Value, y: Value, start: Value) -> None:
        """Add a row's finished sums to the image's."""
        for run in repeat(RING_COLUMNS // LANES):
            ring = self._ring(plane, len(self.images)) + _place(y, run * LANES)
            rows = self.stage.inverse(transpose_halves(_side_by_side(ring, ring + HALF * PATCH)))
            for n, (row, window) in enumerate(zip(rows, _WINDOW.tolist(), strict=True)):
                index = start + run * LANES + self.sums.shape[2] * n
                self.sums.store(index, self.sums.load(index) + row * window)

    def _corners(self, y: Value, first: Value, pair: Value, origin: Value) -> Memory:
        """List each patch of two groups: its place in a ring, then in a plane."""
        corners = stack(4 * GROUP, INDEX)
        ranks = self.best + y / STEP * GROUP * self.best.shape[2] + (first + pair) * 2
        for rank in repeat(GROUP):
            for half in range(2):
                shift = self.shifts + ranks.index(rank * self.best.shape[2] + half) * 2
                row, column = y + RADIUS + shift[0], (pair * 2 + half) * STEP + RADIUS + shift[1]
                corners[rank * 4 + half] = _place(row, column)
                corners[rank * 4 + half + 2] = origin + row * self.sums.shape[2] + column
        return corners

    def _filter_pair(self, corners: Memory) -> None:
        first, other = ([stack(GROUP * PATCH) for _ in self.images] for _ in range(2))
        self._filter_plane(0, corners, first, [])
        for plane in repeat(self.sums.shape[0] - 1):
            self._filter_plane(plane + 1, corners, other, first)

    def _filter_plane(
        self, plane: Value | int, corners: Memory, spectra: list[Memory], guides: list[Memory]
    ) -> None:
        for patch in repeat(GROUP):
            for image, spectrum in enumerate(spectra):
                halves = (self._ring(plane, image) + corners[patch * 4 + half] for half in range(2))
                for row, vector in enumerate(self.stage.transform(_side_by_side(*halves))):
                    spectrum[patch * PATCH + row] = vector
        weight = self.stage.shrink(spectra, guides, self.tables, plane)
        self._add_estimates(plane, corners, spectra[0], weight)

    def _add_estimates(
        self, plane: Value | int, corners: Memory, spectrum: Memory, weight: Value
    ) -> None:
        _, height, width = self.sums.shape
        weights = self.weights + plane * height * width
        windows = [weight * window for window in _WINDOW.tolist()]
        for patch in repeat(GROUP):
            columns = self.stage.inverse([spectrum[patch * PATCH + row] for row in range(PATCH)])
            for half in range(2):
                weights[corners[patch * 4 + half + 2]] += weight.lane(half * HALF)
                sums = self._ring(plane, len(self.images)) + corners[patch * 4 + half]
                for x in range(PATCH):
                    estimate = (columns[x] * windows[x]).half(half)
                    sums.store(x * PATCH, sums.load(x * PATCH, HALF) + estimate)


def _place(y: Value, x: Value) -> Value:
    return (y % _RING_ROWS * RING_COLUMNS + x) * PATCH


def _side_by_side(left: Memory, right: Memory) -> list[Value]:
    starts = range(0, PATCH * PATCH, PATCH)
    return [left.load(n, HALF).shuffle(range(LANES), right.load(n, HALF)) for n in starts]
