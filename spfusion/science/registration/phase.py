"""The default way to match two frames: search, refine, then check the result."""

from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np

from spfusion.science.registration.geometry import Link, similarity
from spfusion.science.registration.pyramid import Pyramid
from spfusion.science.registration.refine import refine
from spfusion.science.registration.search import Correlator

#: The pixels of the thumbnails that scan every turn and scale, place the frame, and check it.
_SCAN_PIXELS, _PLACE_PIXELS, _CHECK_PIXELS = 7_000, 28_000, 110_000
_TURNS = np.arange(-20, 21, 4)
_SCALES = 1.08 ** np.arange(-3, 4)
#: Correlation times significance. Frames of two scenes reach about 1.
_PROOF = 2.0
#: With less correlation, only a part of the frames agrees.
_LEAST, _LEAST_IN_ONE_BAND = 0.15, 0.25
#: A match with this correlation ends the search.
_DECISIVE = 0.45
#: A movement below this many pixels is left alone, whether or not it can be measured.
_NEGLIGIBLE = 0.03


def match_phase(reference: Pyramid, moving: Pyramid, clear: bool, one_band: bool) -> Link | None:
    """Locate `moving` from `reference`, or give None if no transform makes their edges agree.

    Only frames whose detail is `clear` of their noise are scanned for turns and scales. If they
    are also of `one_band`, more of their edges must agree.
    """
    least = _LEAST_IN_ONE_BAND if clear and one_band else _LEAST
    placer, checker = (Correlator(reference, moving, n) for n in (_PLACE_PIXELS, _CHECK_PIXELS))
    best, highest = None, 0.0
    for guesses in _guesses(reference, moving, clear):
        fit = refine(reference, moving, placer.rank(guesses)[0], placer.level)
        checks = [judge.agreement(fit.matrix) for judge in (placer, checker)] if fit else []
        correlation = max((r for r, over_chance in checks if r * over_chance > _PROOF), default=0)
        if correlation > max(least, 1.2 * highest):
            best, highest = fit, correlation
        if highest > _DECISIVE:
            break
    return best and Link(best.matrix, bool(best.movement < max(_NEGLIGIBLE, 5 * best.error)))


def _guesses(reference: Pyramid, moving: Pyramid, scan: bool) -> Iterator[list[np.ndarray]]:
    """Give the likely placements, and then the best of a scan over turns and scales."""
    here, there = (np.array(frame.levels[0].shape[::-1]) for frame in (reference, moving))
    centred = similarity(shift=(there - here) / 2)
    # A frame of another size is either a crop or the same view at another resolution.
    zooms = [1.0, *{zoom for zoom in (there / here).round(2) if abs(zoom - 1) > 0.04}]
    likely = _about(here / 2, [centred], zooms, [0])
    yield [np.eye(3), *likely]
    if scan:
        scanner = Correlator(reference, moving, _SCAN_PIXELS)
        promising = scanner.rank(_about(here / 2, likely, _SCALES, _TURNS))[:3]
        yield _about(here / 2, promising, [1 / 1.027, 1, 1.027], [-1.4, 0, 1.4])


def _about(
    centre: np.ndarray, bases: list[np.ndarray], scales: Iterable[float], turns: Iterable[float]
) -> list[np.ndarray]:
    return [
        base @ similarity(scale, degrees, centre) @ similarity(shift=-centre)
        for base, scale, degrees in product(bases, scales, turns)
    ]
