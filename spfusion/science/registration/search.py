"""Finding a frame to within a pixel of its thumbnail, and judging whether it was found.

Both correlate the frames' edge directions. Directions are doubled, so an edge from dark to light
equals one from light to dark.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from spfusion.science.registration.geometry import similarity
from spfusion.science.registration.pyramid import Pyramid

#: The largest shift that is searched, as a share of the frame.
_LARGEST_SHIFT = 0.2


class Agreement(NamedTuple):
    """The correlation of two frames' edges, and its multiple of the chance correlation."""

    correlation: float
    significance: float


class Correlator:
    """Correlates a thumbnail of the reference frame with views of another frame."""

    def __init__(self, reference: Pyramid, moving: Pyramid, pixels: int) -> None:
        self.moving = moving
        self.level = reference.level_within(pixels)
        self.thumbnail = reference.levels[self.level]
        self.reach = np.ceil(np.multiply(self.thumbnail.shape, _LARGEST_SHIFT)).astype(int)
        self.padded = [cv2.getOptimalDFTSize(int(n)) for n in self.thumbnail.shape + self.reach]
        self.spectrum = self._spectrum(self.thumbnail)

    def rank(self, guesses: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Order guessed matrices by the correlation that a shift can give them, best first."""
        return sorted(guesses, key=lambda guess: -self._surface(guess).max())

    def place(self, guess: np.ndarray) -> np.ndarray:
        """Shift a guessed matrix to its peak."""
        surface = self._surface(guess)
        # Along a straight edge, or on a repeating pattern, the smallest of the good shifts wins.
        highest = surface.max()
        slack = min(3 / self.thumbnail.size**0.5 + 0.02, abs(highest) / 3)
        shifts = np.argwhere(surface >= highest - slack) - self.reach
        shift = shifts[(shifts**2).sum(axis=1).argmin()]
        return guess @ similarity(shift=shift[::-1] * 2**self.level)

    def agreement(self, matrix: np.ndarray) -> Agreement:
        """Compare the correlation at `matrix` with that at other shifts."""
        surface = self._surface(matrix)
        correlation = float(surface[tuple(self.reach)])
        return Agreement(correlation, correlation / max(1.25 * np.abs(surface).mean(), 1e-6))

    def _surface(self, matrix: np.ndarray) -> np.ndarray:
        """Give the correlation at every shift within reach, with no shift in the middle."""
        view = cv2.warpPerspective(
            *self.moving.seen_from(self.level, matrix),
            self.thumbnail.shape[::-1],
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderValue=np.nan,
        )
        product = cv2.mulSpectrums(self._spectrum(view), self.spectrum, 0, conjB=True)
        surface = cv2.idft(product, flags=cv2.DFT_SCALE)[..., 0]
        rows, columns = (np.arange(-n, n + 1) for n in self.reach)
        return surface[rows][:, columns]

    def _spectrum(self, image: np.ndarray) -> np.ndarray:
        padded = np.zeros((*self.padded, 2), np.float32)
        padded[: image.shape[0], : image.shape[1]] = _edge_directions(image)
        return cv2.dft(padded)


def _edge_directions(image: np.ndarray) -> np.ndarray:
    """Give the doubled gradient direction as ``(y, x, 2)``, faded where weak, with unit norm."""
    dx, dy = cv2.Sobel(image, cv2.CV_32F, 1, 0), cv2.Sobel(image, cv2.CV_32F, 0, 1)
    missing = ~np.isfinite(dx + dy)
    missing[[0, -1]] = missing[:, [0, -1]] = True
    dx[missing] = dy[missing] = 0
    energy = dx * dx + dy * dy
    # The mean is taken twice so that a few glints do not set the scale.
    typical = 5 * np.minimum(energy, 20 * energy.mean()).mean()
    weight = 1 / (energy + typical + np.finfo(np.float32).tiny)
    field = cv2.merge([(dx * dx - dy * dy) * weight, 2 * dx * dy * weight])
    # Shading and the grain of a texture point one way over large areas, in any two pictures.
    cover = cv2.blur((~missing).astype(np.float32), (9, 9)).clip(1e-3)
    field -= cv2.blur(field, (9, 9)) / cover[..., None]
    field[missing] = 0
    return field / max(cv2.norm(field), 1e-6)
