"""Refining a match to hundredths of a pixel, level by level.

Within a small cell, two frames of one scene differ by a gain of either sign and an offset. The
matrix that is most likely under that model maximises the sum over cells of -log(1 - r²), where r
is the cell's correlation. Cells that disagree, such as glints and moved leaves, weigh little.
"""

from typing import NamedTuple

import cv2
import numpy as np

from spfusion.science.jit import kernel
from spfusion.science.registration.geometry import project, similarity
from spfusion.science.registration.pyramid import Pyramid, to_frame
from spfusion.science.registration.resampling import resample
from spfusion.science.registration.search import matching_level

_CELL = 8
_TILE = 64
#: Larger levels are sampled by this many tiles along each side.
_TILES_PER_SIDE = 9
_MARGIN = 5
_MOST_STEPS = 12
#: A step below this many pixels of a level ends that level.
_SETTLED = 0.004
_CHANCE = 0.15
_FLOOR = 0.05
_SIGMA = 0.7
_PENALTY = 8.0

#: The parameters, of a homography's eight, that each model frees.
_MODELS = (
    np.eye(8)[:, [2, 5]],
    np.eye(8)[:, [2, 5, 0, 3]] + np.eye(8)[:, [2, 5, 4, 1]] * [0, 0, 1, -1],
    np.eye(8)[:, :6],
    np.eye(8),
)


class Fit(NamedTuple):
    """A matrix, with how far it moves the frame's edges and the standard error of that."""

    matrix: np.ndarray
    movement: float
    error: float


def refine(reference: Pyramid, moving: Pyramid, matrix: np.ndarray, level: int) -> Fit | None:
    """Descend from `level` for as long as finer levels hold more detail than noise."""
    best = None
    for finer in range(level, -1, -1):
        fit = _Level(reference, moving, finer).settle(matrix)
        if fit is None or (best and fit.error > 1.5 * best.error):
            break
        best, matrix = fit, fit.matrix
    return best


class _Level:
    """The tiles of one level of the reference frame, stacked into a sheet."""

    def __init__(self, reference: Pyramid, moving: Pyramid, level: int) -> None:
        self.moving, self.level = moving, level
        self.corners, self.shape = _choose_tiles(reference, level)
        self.sheet = self._cut(reference.levels[level], np.eye(3))
        rows, columns = (np.arange(n // _CELL) * _CELL + (_CELL - 1) / 2 for n in self.shape)
        cells = np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2)
        centres = project(to_frame(level), (self.corners[:, None] + cells).reshape(-1, 2))
        height, width = reference.levels[0].shape
        self.radius = max(height, width) / 2
        self.from_unit = similarity(self.radius, shift=(width / 2, height / 2))
        self.points = project(np.linalg.inv(self.from_unit), centres)

    def settle(self, matrix: np.ndarray) -> Fit | None:
        fit = None
        for _ in range(_MOST_STEPS):
            fit, step = self._step(matrix)
            if fit is None or step < max(_SETTLED * (25 if self.level else 1), 0):
                break
            matrix = fit.matrix
        return fit

    def _step(self, matrix: np.ndarray) -> tuple[Fit | None, float]:
        level = matching_level(self.moving, matrix, self.level)
        between_levels = np.linalg.inv(to_frame(level)) @ matrix @ to_frame(self.level)
        sums = _sum_cells(self.sheet, self._cut(self.moving.levels[level], between_levels))
        used = np.flatnonzero(sums[:, 0] ** 2 > _CHANCE)
        if len(used) < 3:
            return None, 0
        correlation, slope, curvature = (
            sums[used, 0],
            sums[used, 1:3],
            sums[used][:, [[3, 4], [4, 5]]],
        )
        weight = _weigh(correlation, slope, curvature)

        unit = np.linalg.inv(self.from_unit) @ matrix @ self.from_unit
        unit /= unit[2, 2]
        pixels = self.radius / 2**self.level
        jacobian = _jacobian(unit, self.points[used]) * pixels
        scores = np.einsum("ni,nij->nj", weight[:, None] * slope, jacobian)
        weighted = weight[:, None, None] * curvature
        information = jacobian.reshape(-1, 8).T @ (weighted @ jacobian).reshape(-1, 8)
        strength = information[2, 2] + information[5, 5]
        information += np.eye(8) * strength * 1e-5
        dispersion = np.trace(np.linalg.solve(information, scores.T @ scores)) / 8
        current = (unit - np.eye(3)).ravel()[:8]
        wanted = current + np.linalg.solve(information, scores.sum(axis=0))
        chosen = _simplest(wanted, information, dispersion)

        def size(change: np.ndarray) -> float:
            return float(np.sqrt(2 * change @ information @ change / strength)) * self.radius

        unit = np.append(chosen, 0).reshape(3, 3) + np.eye(3)
        if not _is_upright(unit):
            return None, 0
        matrix = self.from_unit @ unit @ np.linalg.inv(self.from_unit)
        error = np.sqrt(4 * dispersion / strength) * self.radius
        return Fit(matrix / matrix[2, 2], size(chosen), error), size(
            chosen - current
        ) / 2**self.level

    def _cut(self, image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """Sample every tile with its margin, and keep the band between noise and shading."""
        tiles = np.empty((len(self.corners), *np.add(self.shape, 2 * _MARGIN)), np.float32)
        for corner, tile in zip(self.corners - _MARGIN, tiles, strict=True):
            resample(image, matrix, corner, tile)
        sheet = cv2.GaussianBlur(tiles.reshape(-1, tiles.shape[2]), (3, 3), _SIGMA)
        sheet -= cv2.GaussianBlur(sheet, (5, 5), 2)
        return sheet.reshape(tiles.shape)


def _choose_tiles(reference: Pyramid, level: int) -> tuple[np.ndarray, tuple[int, int]]:
    """Give the corners and shape of the whole level, or of the busiest tile in each region."""
    height, width = reference.levels[level].shape
    rows, columns = height // _TILE, width // _TILE
    if rows * columns <= _TILES_PER_SIDE**2 or min(rows, columns) < 2:
        return np.zeros((1, 2), int), (height, width)
    coarse = reference.levels[level + 2][: rows * _TILE // 4, : columns * _TILE // 4]
    detail = np.abs(cv2.Laplacian(coarse, -1, ksize=3))
    busy = np.nan_to_num(cv2.resize(detail, (columns, rows), interpolation=cv2.INTER_AREA))
    y, x = np.unravel_index(np.argsort(-busy, axis=None, kind="stable"), busy.shape)
    region = y * _TILES_PER_SIDE // rows * _TILES_PER_SIDE + x * _TILES_PER_SIDE // columns
    busiest = np.unique(region, return_index=True)[1]
    return np.stack([x, y], axis=1)[busiest] * _TILE, (_TILE, _TILE)


def _weigh(correlation: np.ndarray, slope: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Weigh cells by their likelihood, less for those that ask for a far larger shift than most."""
    square = correlation**2
    weight = (square - _CHANCE) / np.abs(correlation) / (1 - square + _FLOOR)
    sharpness = np.trace(curvature, axis1=1, axis2=2) + 1e-6
    misfit = weight * (slope**2).sum(axis=1) / sharpness
    typical = np.quantile(misfit, 0.5, weights=weight * sharpness, method="inverted_cdf")
    return weight / (1 + misfit / (6 * typical + 1e-9))


def _jacobian(unit: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Give how far each point moves on the reference grid with each parameter."""
    spread = np.column_stack([points, np.ones(len(points))])
    spread /= spread @ unit[2:].T
    jacobian = np.zeros((len(points), 2, 8))
    jacobian[:, 0, :3] = jacobian[:, 1, 3:6] = spread
    jacobian[:, :, 6:] = -project(unit, points)[:, :, None] * spread[:, None, :2]
    return np.linalg.inv(unit[:2, :2]) @ jacobian


def _simplest(wanted: np.ndarray, information: np.ndarray, dispersion: float) -> np.ndarray:
    """Fit each model to the `wanted` parameters; a parameter must earn its place."""
    fits = []
    for model in _MODELS:
        weighted = model.T @ information
        fit = model @ np.linalg.solve(weighted @ model, weighted @ wanted)
        misfit = (fit - wanted) @ information @ (fit - wanted)
        fits.append((misfit + _PENALTY * dispersion * model.shape[1], fit))
    return min(fits, key=lambda fit: fit[0])[1]


def _is_upright(unit: np.ndarray) -> bool:
    return bool(abs(unit[1, 0]) < unit[0, 0] and unit[1, 1] > 0 and abs(unit[2, :2]).sum() < 0.5)


@kernel(fastmath={"contract", "reassoc"})
def _sum_cells(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Give each cell's correlation, and the slope and curvature of its size against a shift."""
    rows, columns = (first.shape[1] - 2 * _MARGIN) // _CELL, (first.shape[2] - 2 * _MARGIN) // _CELL
    out = np.empty((len(first), rows, columns, 6))
    for tile, row, column in np.ndindex(out.shape[:3]):
        aa = bb = ab = px = py = ax2 = bx2 = ay2 = by2 = axy = bxy = 0.0
        aax = aay = bbx = bby = 0.0
        for y in range(_MARGIN + row * _CELL, _MARGIN + (row + 1) * _CELL):
            for x in range(_MARGIN + column * _CELL, _MARGIN + (column + 1) * _CELL):
                a, ax, ay = _value_and_gradient(first, tile, y, x)
                b, bx, by = _value_and_gradient(second, tile, y, x)
                aa, bb, ab = aa + a * a, bb + b * b, ab + a * b
                px, py = px + a * bx - b * ax, py + a * by - b * ay
                aax, aay, bbx, bby = aax + a * ax, aay + a * ay, bbx + b * bx, bby + b * by
                ax2, ay2, axy = ax2 + ax * ax, ay2 + ay * ay, axy + ax * ay
                bx2, by2, bxy = bx2 + bx * bx, by2 + by * by, bxy + bx * by
        norm = np.sqrt(aa * bb)
        r = ab / norm
        cell = out[tile, row, column]
        cell[1] = np.sign(r) * (px / norm + r * (aax / aa - bbx / bb)) / 2
        cell[2] = np.sign(r) * (py / norm + r * (aay / aa - bby / bb)) / 2
        cell[3] = abs(r) * (ax2 / aa + bx2 / bb) / 2
        cell[4] = abs(r) * (axy / aa + bxy / bb) / 2
        cell[5] = abs(r) * (ay2 / aa + by2 / bb) / 2
        cell[0] = r if np.isfinite(cell[1] + cell[2]) else 0
    return out.reshape(-1, 6)


@kernel(inline="always")
def _value_and_gradient(sheet: np.ndarray, tile: int, y: int, x: int) -> tuple[float, float, float]:
    across = (
        8 * (sheet[tile, y, x + 1] - sheet[tile, y, x - 1])
        - sheet[tile, y, x + 2]
        + sheet[tile, y, x - 2]
    )
    down = (
        8 * (sheet[tile, y + 1, x] - sheet[tile, y - 1, x])
        - sheet[tile, y + 2, x]
        + sheet[tile, y - 2, x]
    )
    return np.float64(sheet[tile, y, x]), across * (1 / 12), down * (1 / 12)
