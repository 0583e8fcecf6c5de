"""The default way to match two frames: search, refine, then check the result."""

from collections.abc import Iterator

import numpy as np

from spfusion.science.registration.geometry import Link, similarity
from spfusion.science.registration.pyramid import Pyramid
from spfusion.science.registration.refine import refine
from spfusion.science.registration.search import Correlator

_SEARCH_PIXELS = 20_000
_CHECK_PIXELS = 100_000
_SIGNIFICANT = 8.0
_NEGLIGIBLE = 0.05


def match_phase(reference: Pyramid, moving: Pyramid) -> Link | None:
    """Locate `moving` from `reference`, or give None if no transform makes their edges agree."""
    if reference.too_small or moving.too_small:
        return None
    searcher = Correlator(reference, moving, _SEARCH_PIXELS)
    checker = Correlator(reference, moving, _CHECK_PIXELS)
    for guesses in _guesses(reference, moving):
        fit = refine(reference, moving, searcher.best_of(guesses), searcher.level)
        if fit and checker.agreement(fit.matrix).significance > _SIGNIFICANT:
            return Link(fit.matrix, fit.movement < max(_NEGLIGIBLE, 3 * fit.error))
    return None


def _guesses(reference: Pyramid, moving: Pyramid) -> Iterator[list[np.ndarray]]:
    """Give the likely placements first, and all the others only if those fail."""
    sizes = np.array([reference.levels[0].shape[::-1], moving.levels[0].shape[::-1]])
    ratios = sizes[1] / sizes[0]
    zooms = [1.0, *{float(ratio) for ratio in ratios.round(2) if abs(ratio - 1) > 0.04}]

    def centred(scale: float, degrees: float) -> np.ndarray:
        return similarity(scale, degrees, (sizes[1] - 1) / 2) @ similarity(shift=(1 - sizes[0]) / 2)

    yield [
        np.eye(3),
        *(centred(z * s, d) for z in zooms for s in (0.96, 1, 1.04) for d in (-3, 0, 3)),
    ]
    if not (reference.featureless or moving.featureless):
        scales, turns = 1.06 ** np.arange(-4, 5), np.arange(-21, 22, 3)
        yield [centred(z * s, d) for z in zooms for s in scales for d in turns]
