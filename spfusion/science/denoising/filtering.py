"""Collaborative filtering: shrinking each group of matched patches in a 3-D transform.

A vector holds a patch row from each of two groups. Every plane after the first is predicted from
the first, denoised, by one factor a group, and only what that leaves is shrunk. Edges and texture
that the planes share thus pass from S0, where they are strong, to S1 and S2, where they are faint.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from spfusion.science.denoising import transforms
from spfusion.science.denoising.matching import GROUP
from spfusion.science.denoising.transforms import PATCH, dct_matrix, dot, haar, inverse_haar
from spfusion.science.denoising.vectors import (
    HALF,
    LANES,
    Memory,
    Value,
    repeat,
    splat,
    stack,
    sum_halves,
    traced,
    transpose_halves,
)
from spfusion.science.jit import kernel

_WINDOW = np.kaiser(PATCH, 2).astype(np.float32)
#: The factor that predicts a plane is halved when its square is this many times its variance.
_DOUBT = 3.0
#: The (8, 16) tables that each plane has, of one value for each coefficient of a patch.
_MEAN_LIMIT, _DETAIL_LIMIT, _VARIANCE, _PRECISION, _TABLES = range(5)


@dataclass(frozen=True)
class Stage:
    """One of BM3D's two passes."""

    transform: Callable[[list[Any]], list[Any]]
    inverse: Callable[[list[Any]], list[Any]]
    limits: tuple[float, float]
    """Where a coefficient's gain passes a half, in noise variances: for the group's mean patch,
    in which the noise of overlapping patches adds up, and for the rest."""


HARD = Stage(haar, inverse_haar, (3.1**2, 2.8**2))
WIENER = Stage(transforms.dct, transforms.inverse_dct, (2.2, 0.7))


def filter_groups(
    noisy: np.ndarray, pilot: np.ndarray | None, corners: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """Filter by hard threshold or, given a `pilot` estimate, by Wiener's gain.

    Parameters
    ----------
    noisy, pilot
        (plane, y, x), contiguous float32.
    corners
        From `match`, for an even number of references.
    variances
        (plane, 8, 8): the noise in each DCT coefficient.

    Returns
    -------
    numpy.ndarray
        The weighted mean of the filtered patches, and NaN where there is none.
    """
    sums, weights = np.zeros(noisy.shape, np.float32), np.zeros(noisy.shape, np.float32)
    if pilot is None:
        _hard(noisy, corners, _tables(HARD, variances), sums, weights)
    else:
        _wiener(noisy, pilot, corners, _tables(WIENER, variances), sums, weights)
    # The kernels leave each patch's weight at its corner; this spreads it under the window.
    for plane in weights:
        cv2.sepFilter2D(plane, -1, _WINDOW, _WINDOW, plane, anchor=(PATCH - 1, PATCH - 1))
    with np.errstate(invalid="ignore"):
        return np.divide(sums, weights, out=sums)


def _tables(stage: Stage, variances: np.ndarray) -> np.ndarray:
    shares = (np.array(stage.transform(list(np.eye(PATCH)))) @ dct_matrix(PATCH).T) ** 2
    variances = shares @ variances @ shares.T
    tables = np.stack([*np.multiply.outer(stage.limits, variances), variances, 1 / variances], 1)
    # The mean of a group is never shrunk, and the means of its patches predict nothing.
    tables[:, [_MEAN_LIMIT, _PRECISION], 0, 0] = 0
    return np.ascontiguousarray(np.tile(tables.swapaxes(2, 3), 2), np.float32)


@kernel
def _hard(*arrays: np.ndarray) -> None:
    _trace_hard(*arrays)


@kernel
def _wiener(*arrays: np.ndarray) -> None:
    _trace_wiener(*arrays)


@traced
def _trace_hard(
    noisy: Memory, corners: Memory, tables: Memory, sums: Memory, weights: Memory
) -> None:
    _Filter(HARD, [noisy], tables, sums, weights).run(corners)


@traced
def _trace_wiener(
    noisy: Memory, pilot: Memory, corners: Memory, tables: Memory, sums: Memory, weights: Memory
) -> None:
    _Filter(WIENER, [noisy, pilot], tables, sums, weights).run(corners)


class _Filter(NamedTuple):
    """Writes a stage's code. Spectra hold `PATCH` vectors for each patch of the group."""

    stage: Stage
    images: list[Memory]  # the noisy planes, then the pilot if there is one
    tables: Memory
    sums: Memory
    weights: Memory

    def run(self, corners: Memory) -> None:
        first, other = ([stack(GROUP * PATCH) for _ in self.images] for _ in range(2))
        for pair in repeat(corners.shape[0] / 2):
            groups = corners + pair * (2 * GROUP)
            self._filter_plane(0, groups, first, [])
            for plane in repeat(self.sums.shape[0] - 1):
                self._filter_plane(plane + 1, groups, other, first)

    def _filter_plane(
        self, plane: Value | int, groups: Memory, spectra: list[Memory], guides: list[Memory]
    ) -> None:
        _, height, width = self.sums.shape
        start, tables = plane * height * width, self.tables + plane * (_TABLES * PATCH * LANES)
        for image, spectrum in zip(self.images, spectra, strict=True):
            self._gather(image + start, groups, spectrum)
        weight = self._shrink(spectra, guides, tables)
        self._scatter(spectra[0], groups, weight, start)

    def _gather(self, image: Memory, groups: Memory, spectrum: Memory) -> None:
        transform, width = self.stage.transform, self.sums.shape[2]
        for patch in repeat(GROUP):
            left, right = (image + groups.index(patch + half) for half in (0, GROUP))
            rows = [
                left.load(width * y, HALF).shuffle(range(LANES), right.load(width * y, HALF))
                for y in range(PATCH)
            ]
            for row, vector in enumerate(transform(transpose_halves(transform(rows)))):
                spectrum[patch * PATCH + row] = vector

    def _shrink(self, spectra: list[Memory], guides: list[Memory], tables: Memory) -> Value:
        """Denoise ``spectra[0]`` in place. Give its weight: one over the noise let through."""
        factor = _factor(spectra[-1], guides[-1], tables) if guides else splat(0.0)

        def add_prediction(items: list[Value], sign: float, image: int, row: Value) -> list[Value]:
            if not guides:
                return items
            known = _across(guides[image], row)
            return [a + factor * sign * b for a, b in zip(items, known, strict=True)]

        passed = stack(1)
        passed[0] = splat(0.0)
        for row in repeat(PATCH):
            coefficients = [
                haar(add_prediction(_across(spectrum, row), -1.0, image, row))
                for image, spectrum in enumerate(spectra)
            ]
            gains = self._gains(coefficients[-1], tables, row)
            passed[0] += dot(gains, gains) * _entry(tables, _VARIANCE, row)
            kept = inverse_haar([c * g for c, g in zip(coefficients[0], gains, strict=True)])
            for patch, vector in enumerate(add_prediction(kept, 1.0, 0, row)):
                spectra[0][row + patch * PATCH] = vector
        return splat(1.0) / sum_halves(passed[0])

    def _gains(self, coefficients: list[Value], tables: Memory, row: Value) -> list[Value]:
        limits = [_entry(tables, _DETAIL_LIMIT, row)] * len(coefficients)
        limits[0] = _entry(tables, _MEAN_LIMIT, row)
        # The small addition keeps a mean of exactly zero, whose limit is zero too.
        pairs = zip((c * c + 1e-12 for c in coefficients), limits, strict=True)
        if self.stage is HARD:
            return [power.if_above(limit, 1.0, 0.0) for power, limit in pairs]
        return [power / (power + limit) for power, limit in pairs]

    def _scatter(self, spectrum: Memory, groups: Memory, weight: Value, start: Value) -> None:
        inverse, width = self.stage.inverse, self.sums.shape[2]
        windows = [weight * (_WINDOW.tolist() * 2) * float(height) for height in _WINDOW]
        for patch in repeat(GROUP):
            rows = [spectrum[patch * PATCH + row] for row in range(PATCH)]
            rows = inverse(transpose_halves(inverse(rows)))
            for half in range(2):
                corner = start + groups.index(patch + half * GROUP)
                self.weights[corner] += weight.lane(half * HALF)
                sums, lanes = self.sums + corner, range(half * HALF, (half + 1) * HALF)
                for y in range(PATCH):
                    pixels = (rows[y] * windows[y]).shuffle(lanes)
                    sums.store(width * y, sums.load(width * y, HALF) + pixels)


def _entry(tables: Memory, table: int, row: Value) -> Value:
    return tables.load((row + table * PATCH) * LANES)


def _across(spectrum: Memory, row: Value) -> list[Value]:
    return [spectrum[row + patch * PATCH] for patch in range(GROUP)]


def _factor(spectrum: Memory, guide: Memory, tables: Memory) -> Value:
    """Regress `spectrum` on `guide`, and draw a doubtful factor toward zero."""
    totals = stack(2)
    totals[0], totals[1] = splat(0.0), splat(1e-3)
    for row in repeat(PATCH):
        known, precision = _across(guide, row), _entry(tables, _PRECISION, row)
        totals[0] += precision * dot(known, _across(spectrum, row))
        totals[1] += precision * dot(known, known)
    product = sum_halves(totals[0])
    factor = product / sum_halves(totals[1])
    evidence = factor * product
    return factor * evidence / (evidence + _DOUBT)
