"""Refining a match to hundredths of a pixel, level by level.

Within a small cell, two frames of one scene differ by a gain of either sign and an offset. The
matrix that is most likely under that model maximises the sum over cells of -log(1 - r²), where r
is the cell's correlation. Cells that disagree, such as glints and moved leaves, weigh little.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from spfusion.science.registration.cells import Cells, Sheet
from spfusion.science.registration.geometry import is_plausible, project, similarity
from spfusion.science.registration.models import keep_evident
from spfusion.science.registration.pyramid import Pyramid

_USUAL_STEPS, _MOST_STEPS = 6, 24
#: A step below this many of its pixels ends a coarse level, and the finest one.
_NEAR, _SETTLED = 0.04, 0.004
#: Levels with fewer pixels use the small cells.
_COARSE_PIXELS = 30_000
#: By the side of a cell, the squared correlation that unrelated cells seldom reach.
_CHANCE = {8: 0.35, 16: 0.14}
#: Added to 1 - r², so that a few very clean cells do not decide the fit.
_FLOOR = 0.2
#: A cell's weight halves at this multiple of the median misfit, but not within these pixels.
_OUTLYING, _HARMLESS = 6.0, 0.15
#: With a smaller standard error, in pixels, a finer level is always preferred.
_PRECISE = 0.03


class Fit(NamedTuple):
    """A matrix, with how far it moves edges across themselves and the standard error of that."""

    matrix: np.ndarray
    movement: float
    error: float


class _Step(NamedTuple):
    """Where Newton's method leads, and the information and scatter of the cells behind it."""

    parameters: np.ndarray
    information: np.ndarray
    scatter: np.ndarray


def refine(
    reference: Pyramid, moving: Pyramid, matrix: np.ndarray, levels: Iterable[int]
) -> Fit | None:
    """Descend `levels` for as long as finer ones hold more detail than noise."""
    best = None
    for level in levels:
        fit = _Level(reference, moving, level).settle(matrix)
        if best and (fit is None or fit.error > max(1.1 * best.error, _PRECISE)):
            break
        if fit:
            best, matrix = fit, fit.matrix
    return best


class _Level:
    """The fit at one level. Its parameters are the matrix less the identity, on a unit frame."""

    def __init__(self, reference: Pyramid, moving: Pyramid, level: int) -> None:
        self.moving = moving
        cell = 16 if reference.levels[level].size > _COARSE_PIXELS else 8
        self.sheet, self.chance = Sheet(reference, level, cell), _CHANCE[cell]
        self.half = np.array(reference.levels[0].shape[::-1]) / 2
        self.radius = self.half.max()
        self.from_unit = similarity(self.radius, shift=self.half)
        self.pixels_per_unit = self.radius / 2**level
        self.tolerance = (_NEAR if level else _SETTLED) / self.pixels_per_unit

    def settle(self, matrix: np.ndarray) -> Fit | None:
        """Step from `matrix` until it stops changing, or give None if nothing holds it."""
        unit = np.linalg.inv(self.from_unit) @ matrix @ self.from_unit
        parameters = (unit / unit[2, 2] - np.eye(3)).ravel()[:8]
        velocity = pull = np.zeros(8)
        for count in range(1, _MOST_STEPS + 1):
            step = self._step(parameters)
            if step is None or not is_plausible(_unit_matrix(step.parameters), np.eye(2)):
                return None
            fit = self._fit(step, slowness=max(count / _USUAL_STEPS, 1))
            pull, last = step.parameters - parameters, pull
            if np.linalg.norm(pull) < self.tolerance:
                break
            # Noise adds to the curvature and shortens the steps; momentum makes up for it.
            momentum = np.clip(pull @ last / (last @ last + 1e-30), 0, 0.8)
            velocity = pull + momentum * velocity
            parameters = parameters + velocity
        return fit

    def _fit(self, step: _Step, slowness: float) -> Fit:
        """Sum up a step. A fit that settles slowly is held less firmly than its cells claim."""
        strength = (step.information[2, 2] + step.information[5, 5]) / self.radius**2
        movement = np.sqrt(step.parameters @ step.information @ step.parameters / strength)
        error = np.sqrt(step.scatter[2, 2] + step.scatter[5, 5]) / strength / self.radius
        return Fit(self._matrix(step.parameters), movement, error * slowness)

    def _step(self, parameters: np.ndarray) -> _Step | None:
        cells = self.sheet.compare(self.moving, self._matrix(parameters))
        used = cells.correlation**2 > self.chance
        if used.sum() < 3:
            return None
        cells = Cells(*(values[used] for values in cells))
        # Lenses distort most near the border, and what overlaps there changes with every shift.
        taper = np.clip(2 - 2 * abs(cells.place / self.half - 1), 0.01, 1).prod(axis=1)
        weight = _weigh(cells, self.chance) * taper
        points = (cells.place - self.half) / self.radius
        jacobian = _jacobian(_unit_matrix(parameters), points) * self.pixels_per_unit
        scores = np.einsum("ni,nij->nj", weight[:, None] * cells.slope, jacobian)
        curved = (weight[:, None, None] * cells.curvature) @ jacobian
        information = _total(jacobian, curved)
        information += np.eye(8) * 1e-6 * information.trace()
        wanted = parameters + np.linalg.solve(information, scores.sum(axis=0))
        scores -= np.einsum("nij,ni->nj", curved, jacobian @ (wanted - parameters))
        # A direction that rests on one cell shows no scatter, so that of its noise is added.
        noise = weight * (1 / abs(cells.correlation) - abs(cells.correlation)) * self.chance / 4
        scatter = scores.T @ scores + _total(jacobian, noise[:, None, None] * curved)
        kept = keep_evident(wanted, information, scatter, 1 / self.pixels_per_unit)
        return _Step(kept, information, scatter)

    def _matrix(self, parameters: np.ndarray) -> np.ndarray:
        matrix = self.from_unit @ _unit_matrix(parameters) @ np.linalg.inv(self.from_unit)
        return matrix / matrix[2, 2]


def _total(jacobian: np.ndarray, curved: np.ndarray) -> np.ndarray:
    return jacobian.reshape(-1, 8).T @ curved.reshape(-1, 8)


def _unit_matrix(parameters: np.ndarray) -> np.ndarray:
    return np.append(parameters, 0).reshape(3, 3) + np.eye(3)


def _weigh(cells: Cells, chance: float) -> np.ndarray:
    """Weigh cells by their likelihood, less for those that ask for a far larger shift than most."""
    square = cells.correlation**2
    weight = (square - chance) / np.abs(cells.correlation) / (1 - square + _FLOOR)
    sharpness = np.trace(cells.curvature, axis1=1, axis2=2) + 1e-6
    misfit = weight * (cells.slope**2).sum(axis=1) / sharpness
    typical = np.quantile(misfit, 0.5, weights=weight * sharpness, method="inverted_cdf")
    return weight / (1 + misfit / (_OUTLYING * typical + weight * sharpness * _HARMLESS**2))


def _jacobian(unit: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Give how far each point moves on the reference grid with each parameter."""
    spread = np.column_stack([points, np.ones(len(points))])
    spread /= spread @ unit[2:].T
    jacobian = np.zeros((len(points), 2, 8))
    jacobian[:, 0, :3] = jacobian[:, 1, 3:6] = spread
    jacobian[:, :, 6:] = -project(unit, points)[:, :, None] * spread[:, None, :2]
    return np.linalg.inv(unit[:2, :2]) @ jacobian
