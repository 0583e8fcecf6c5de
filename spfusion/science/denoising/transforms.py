"""The orthonormal transforms of BM3D, written as butterflies on lists.

An item of a list may be a number, an array or a traced `Vector`, so the same lines give the
kernels their code and NumPy its matrices.
"""

import math
from typing import Any

import numpy as np

PATCH = 8


def dct_matrix(size: int) -> np.ndarray:
    """Give the orthonormal DCT-II as a (frequency, sample) matrix."""
    frequency, sample = np.ogrid[:size, :size]
    scale = np.sqrt(np.where(frequency, 2, 1) / size)
    return scale * np.cos(np.pi * frequency * (sample + 0.5) / size)


_DCT = dct_matrix(PATCH).tolist()


def dct(items: list[Any]) -> list[Any]:
    """Give the DCT of eight items.

    >>> np.allclose(dct(list(np.eye(8))), dct_matrix(8))
    True
    """
    even, odd = _fold(items)
    outer, inner = _fold(even)
    halves = {0: outer, 4: outer, 2: inner, 6: inner}
    return [dot(halves.get(k, odd), _DCT[k]) for k in range(PATCH)]


def inverse_dct(items: list[Any]) -> list[Any]:
    """Undo `dct`."""

    def part(first: int, every: int, count: int) -> list[Any]:
        rows = _DCT[first::every]
        return [dot(items[first::every], [row[n] for row in rows]) for n in range(count)]

    return _unfold(_unfold(part(0, 4, 2), part(2, 4, 2)), part(1, 2, 4))


def haar(items: list[Any]) -> list[Any]:
    """Give the Haar transform of 2^n items, their mean first."""
    details: list[Any] = []
    scale = 1.0
    while len(items) > 1:
        scale /= math.sqrt(2)
        pairs = list(zip(items[::2], items[1::2], strict=True))
        details = [(a - b) * scale for a, b in pairs] + details
        items = [a + b for a, b in pairs]
    return [items[0] * scale, *details]


def inverse_haar(items: list[Any]) -> list[Any]:
    """Undo `haar`.

    >>> np.round(inverse_haar(haar([1, 2, 3, 4])), 6)
    array([1., 2., 3., 4.])
    """
    scale = 1 / math.sqrt(len(items))
    means = [items[0] * scale]
    while len(means) < len(items):
        details = [detail * scale for detail in items[len(means) : 2 * len(means)]]
        means = [x for m, d in zip(means, details, strict=True) for x in (m + d, m - d)]
        scale *= math.sqrt(2)
    return means


def _fold(items: list[Any]) -> tuple[list[Any], list[Any]]:
    pairs = [(items[n], items[-1 - n]) for n in range(len(items) // 2)]
    return [a + b for a, b in pairs], [a - b for a, b in pairs]


def _unfold(even: list[Any], odd: list[Any]) -> list[Any]:
    pairs = list(zip(even, odd, strict=True))
    return [a + b for a, b in pairs] + [a - b for a, b in reversed(pairs)]


def dot(items: list[Any], weights: list[Any]) -> Any:
    """Sum the products of items and weights, as far as the shorter list goes."""
    first, *rest = (item * weight for item, weight in zip(items, weights, strict=False))
    return sum(rest, first)
