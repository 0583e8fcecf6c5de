"""Comparing two frames cell by cell, at one level of their pyramids."""

from typing import NamedTuple

import cv2
import numpy as np

from spfusion.science.jit import kernel
from spfusion.science.registration.geometry import project
from spfusion.science.registration.pyramid import Pyramid, to_frame
from spfusion.science.registration.resampling import resample

_TILE = 64
#: Larger levels are sampled by this many tiles along each side.
_TILES_PER_SIDE = 9
#: What the band-pass filter and the gradient need around a tile.
_MARGIN = 5
#: A cell with less than this share of the mean energy counts as flat.
_FAINTEST = 3e-3


class Cells(NamedTuple):
    """Each cell's correlation, and the slope and curvature of its size against a shift.

    `place` is where the cell's edges are centred, in the frame's pixels.
    """

    correlation: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray
    place: np.ndarray


class Sheet:
    """The tiles of one level of the reference frame, in cells with sides of `cell`."""

    def __init__(self, reference: Pyramid, level: int, cell: int) -> None:
        self.level, self.cell = level, cell
        self.corners, self.shape = _choose_tiles(reference, level)
        self.tiles = self._cut(reference.levels[level], np.eye(3))

    def compare(self, moving: Pyramid, matrix: np.ndarray) -> Cells:
        """Compare with `moving` at `matrix`. A cell that is half empty has a correlation of 0."""
        tiles = self._cut(*moving.seen_from(self.level, matrix))
        sums = _sum_cells(self.tiles, tiles, self.cell, _faintest(self.tiles), _faintest(tiles))
        sums[..., 6:] += self.corners[:, None, None] - _MARGIN
        sums = sums.reshape(-1, 8)
        place = project(to_frame(self.level), sums[:, 6:])
        return Cells(sums[:, 0], sums[:, 1:3], sums[:, [[3, 4], [4, 5]]], place)

    def _cut(self, image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """Sample every tile with its margin, and keep the band between noise and shading."""
        tiles = np.empty((len(self.corners), *np.add(self.shape, 2 * _MARGIN)), np.float32)
        for corner, tile in zip(self.corners - _MARGIN, tiles, strict=True):
            resample(image, matrix, corner, tile)
        sheet = cv2.GaussianBlur(tiles.reshape(-1, tiles.shape[2]), (3, 3), 0.7)
        return cv2.subtract(sheet, cv2.GaussianBlur(sheet, (5, 5), 2), sheet).reshape(tiles.shape)


def _faintest(tiles: np.ndarray) -> float:
    """Give the energy per pixel below which a cell holds no more than ringing or rounding."""
    return _FAINTEST * float(np.nan_to_num(np.square(tiles[:, ::3, ::3])).mean())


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


@kernel(fastmath={"contract", "reassoc"})
def _sum_cells(
    first: np.ndarray, second: np.ndarray, cell: int, first_floor: float, second_floor: float
) -> np.ndarray:
    """Give per cell r, its slope along x and y, its curvature along xx, xy and yy, and its place.

    The two frames are treated alike, so noise in either does not pull the result.
    """
    rows, columns = (first.shape[1] - 2 * _MARGIN) // cell, (first.shape[2] - 2 * _MARGIN) // cell
    out = np.empty((len(first), rows, columns, 8))
    for tile, row, column in np.ndindex(out.shape[:3]):
        aa, bb = first_floor * cell**2, second_floor * cell**2
        ab = cross_x = cross_y = aax = aay = bbx = bby = 0.0
        axx = axy = ayy = bxx = bxy = byy = mean_x = mean_y = missing = 0.0
        for y in range(_MARGIN + row * cell, _MARGIN + (row + 1) * cell):
            for x in range(_MARGIN + column * cell, _MARGIN + (column + 1) * cell):
                a, ax, ay = _value_and_gradient(first, tile, y, x)
                b, bx, by = _value_and_gradient(second, tile, y, x)
                if not np.isfinite(a + ax + ay + b + bx + by):
                    missing += 1
                    continue
                aa, bb, ab = aa + a * a, bb + b * b, ab + a * b
                cross_x, cross_y = cross_x + a * bx - b * ax, cross_y + a * by - b * ay
                aax, aay, bbx, bby = aax + a * ax, aay + a * ay, bbx + b * bx, bby + b * by
                axx, axy, ayy = axx + ax * ax, axy + ax * ay, ayy + ay * ay
                bxx, bxy, byy = bxx + bx * bx, bxy + bx * by, byy + by * by
                energy = ax * ax + ay * ay
                mean_x, mean_y = mean_x + x * energy, mean_y + y * energy
        norm = np.sqrt(aa * bb)
        r = ab / norm
        sums = out[tile, row, column]
        sums[1] = np.sign(r) * (cross_x / norm + r * (aax / aa - bbx / bb)) / 2
        sums[2] = np.sign(r) * (cross_y / norm + r * (aay / aa - bby / bb)) / 2
        # What a change of gain can mimic, such as the tail of an edge, says nothing of a shift.
        sums[3] = abs(r) * ((axx - aax * aax / aa) / aa + (bxx - bbx * bbx / bb) / bb) / 2
        sums[4] = abs(r) * ((axy - aax * aay / aa) / aa + (bxy - bbx * bby / bb) / bb) / 2
        sums[5] = abs(r) * ((ayy - aay * aay / aa) / aa + (byy - bby * bby / bb) / bb) / 2
        sums[6], sums[7] = mean_x / (axx + ayy), mean_y / (axx + ayy)
        sums[0] = r if axx + ayy > 0 and norm > 0 and missing < cell**2 / 2 else 0
    return out


@kernel(inline="always")
def _value_and_gradient(tiles: np.ndarray, n: int, y: int, x: int) -> tuple[float, float, float]:
    near_x, far_x = tiles[n, y, x + 1] - tiles[n, y, x - 1], tiles[n, y, x + 2] - tiles[n, y, x - 2]
    near_y, far_y = tiles[n, y + 1, x] - tiles[n, y - 1, x], tiles[n, y + 2, x] - tiles[n, y - 2, x]
    return (
        np.float64(tiles[n, y, x]),
        (8 * near_x - far_x) * (1 / 12),
        (8 * near_y - far_y) * (1 / 12),
    )
