"""Collaborative filtering: shrinking a group of matched patches in a 3-D transform.

Every plane after the first is predicted from the first, denoised, by one factor a group, and only
what that leaves is shrunk. Edges and texture that the planes share thus pass from S0, where they
are strong, to S1 and S2, where they are faint.

This is traced code. A spectrum holds `PATCH` vectors for each patch, and each vector holds a row of
coefficients from two groups.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from spfusion.science.denoising.matching import GROUP
from spfusion.science.denoising.transforms import (
    PATCH,
    dct,
    dct_matrix,
    dot,
    haar,
    inverse_dct,
    inverse_haar,
)
from spfusion.science.denoising.vectors import (
    LANES,
    Memory,
    Value,
    repeat,
    splat,
    stack,
    sum_halves,
)

#: The factor that predicts a plane is halved when its square is this many times its variance.
_DOUBT = 3.0
#: The tables that each plane has, of one value for each coefficient of a patch.
_MEAN_LIMIT, _DETAIL_LIMIT, _VARIANCE, _PRECISION, _TABLES = range(5)


@dataclass(frozen=True)
class Stage:
    """One of BM3D's two passes."""

    transform: Callable[[list[Any]], list[Any]]
    inverse: Callable[[list[Any]], list[Any]]
    gain: Callable[[Value, Value], Value]
    """A coefficient's gain, from its square and a limit."""
    limits: tuple[float, float]
    """Where the gain passes a half, in noise variances: for the group's mean patch, in which the
    noise of overlapping patches adds up, and for the rest."""

    def tables(self, variances: np.ndarray) -> np.ndarray:
        """Lay out for `shrink` the (plane, 8, 8) noise variances of DCT coefficients."""
        shares = (np.array(self.transform(list(np.eye(PATCH)))) @ dct_matrix(PATCH).T) ** 2
        variances = shares @ variances @ shares.T
        tables = np.stack([*np.multiply.outer(self.limits, variances), variances, 1 / variances], 1)
        # The mean of a group is never shrunk, and the means of its patches predict nothing.
        tables[:, [_MEAN_LIMIT, _PRECISION], 0, 0] = 0
        return np.ascontiguousarray(np.tile(tables.swapaxes(2, 3), 2), np.float32)

    def shrink(
        self, spectra: list[Memory], guides: list[Memory], tables: Memory, plane: Value | int
    ) -> Value:
        """Denoise ``spectra[0]`` in place, and give its weight: one over the noise let through.

        `spectra` is the noisy group, then the pilot's if there is one. `guides` is the same of the
        first plane, or empty for that plane itself.
        """
        tables += plane * (_TABLES * PATCH * LANES)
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
        limits = [_entry(tables, _DETAIL_LIMIT, row)] * GROUP
        limits[0] = _entry(tables, _MEAN_LIMIT, row)
        # The small addition keeps a mean of exactly zero, whose limit is zero too.
        return list(map(self.gain, (c * c + 1e-12 for c in coefficients), limits))


HARD = Stage(haar, inverse_haar, lambda power, limit: power.if_above(limit, 1.0, 0.0), (9.6, 7.8))
WIENER = Stage(dct, inverse_dct, lambda power, limit: power / (power + limit), (2.2, 0.7))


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


def _entry(tables: Memory, table: int, row: Value) -> Value:
    return tables.load((row + table * PATCH) * LANES)


def _across(spectrum: Memory, row: Value) -> list[Value]:
    return [spectrum[row + patch * PATCH] for patch in range(GROUP)]
