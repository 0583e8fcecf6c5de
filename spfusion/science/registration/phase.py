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
_LEAST, _LEAST_IF_ALIKE = 0.15, 0.25
#: A match with this correlation ends the search.
_DECISIVE = 0.45
#: A movement below this many pixels, or this many of its standard errors, is none.
_NEGLIGIBLE, _STANDARD_ERRORS = 0.03, 5


def match_phase(reference: Pyramid, moving: Pyramid, alike: bool) -> Link | None:
    """Locate `moving` from `reference`, or give None if no transform makes `edges_agree`."""
    placer = Correlator(reference, moving, _PLACE_PIXELS)
    fit = refine(reference, moving, _search(reference, moving, placer), range(placer.level, -1, -1))
    if fit is None or not edges_agree(reference, moving, fit.matrix, alike):
        return None
    return Link(fit.matrix, bool(fit.movement < max(_NEGLIGIBLE, _STANDARD_ERRORS * fit.error)))


def edges_agree(reference: Pyramid, moving: Pyramid, matrix: np.ndarray, alike: bool) -> bool:
    """Check a match on two thumbnails. More must agree between `alike` frames, of one band."""
    least = _LEAST_IF_ALIKE if alike else _LEAST
    sizes = _PLACE_PIXELS, _CHECK_PIXELS
    checks = (Correlator(reference, moving, pixels).agreement(matrix) for pixels in sizes)
    return any(r > least and r * significance > _PROOF for r, significance in checks)


def _search(reference: Pyramid, moving: Pyramid, placer: Correlator) -> np.ndarray:
    """Give the best matrix on the `placer`'s thumbnail. An unlikely one must be clearly better."""
    best, highest = np.eye(3), -np.inf
    for guesses in _guesses(reference, moving):
        placed = placer.place(placer.rank(guesses)[0])
        fit = refine(reference, moving, placed, [placer.level])
        matrix = fit.matrix if fit else placed
        correlation = placer.agreement(matrix).correlation
        if correlation > 1.2 * highest:
            best, highest = matrix, correlation
        if highest > _DECISIVE:
            break
    return best


def _guesses(reference: Pyramid, moving: Pyramid) -> Iterator[list[np.ndarray]]:
    """Give the likely placements, and then the best of a scan over turns and scales."""
    here, there = (np.array(frame.levels[0].shape[::-1]) for frame in (reference, moving))
    centred = similarity(shift=(there - here) / 2)
    # A frame of another size is either a crop or the same view at another resolution.
    zooms = [1.0, *{zoom for zoom in (there / here).round(2) if abs(zoom - 1) > 0.04}]
    likely = _about(here / 2, [centred], zooms, [0])
    yield [np.eye(3), *likely]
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
