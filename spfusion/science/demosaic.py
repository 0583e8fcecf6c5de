"""Recovering every angle and colour at every pixel of a polarization camera's mosaic.

The channels of a mosaic share their detail, and differ by much fainter images. Stating that as a
covariance gives the best linear estimate of each missing sample from the samples around it, in all
channels (kriging). One set of equations serves any layout. Measured samples come back unchanged,
and so does a uniform scene, however it is polarized.
"""

import math
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from spfusion.settings.capture import Mosaic

#: A pixel's estimate draws on no sample further away than this.
REACH = 8

_MARGIN = 4
#: Beside the detail that all channels share: that of one colour, of the polarization in all
#: colours, of the polarization in one colour, and of one channel alone.
_COLOUR, _POLARIZATION, _COLOURED_POLARIZATION, _CHANNEL = 0.03, 0.01, 0.002, 0.002
#: The mean squared difference between two pixels grows as their distance to this power.
_SHARED_POWER, _OWN_POWER = 1.4, 1.0
_BATCH_TILES = 2048

#: A colour, or "" on a mono sensor, and an angle.
Filter = tuple[str, float]


def mosaic_channels(layout: Mosaic) -> list[Filter]:
    """List a layout's colours and angles, in the order of the planes that `demosaic` gives."""
    return sorted({cell for row in _pattern(layout) for cell in row})


def mosaic_period(layout: Mosaic) -> tuple[int, int]:
    """Give the rows and columns after which a layout repeats."""
    pattern = _pattern(layout)
    return len(pattern), len(pattern[0])


def demosaic(mosaic: np.ndarray, layout: Mosaic) -> np.ndarray:
    """Interpolate a (y, x) mosaic to float32 (channel, y, x).

    >>> layout = Mosaic(angles=[[90, 45], [135, 0]])
    >>> demosaic(np.tile([[3, 2], [4, 1]], (4, 4)), layout)[:, 5, 5].round(3)
    array([1., 2., 3., 4.], dtype=float32)
    """
    weights = _weights(layout)
    channels, high, wide = weights.shape[:3]
    rows, columns = map(_padded_axis, mosaic.shape, mosaic_period(layout), (high, wide))
    padded = mosaic[rows][:, columns].astype(np.float32)
    windows = sliding_window_view(padded, weights.shape[3:])[::high, ::wide]
    down, across = windows.shape[:2]
    matrix = weights.reshape(channels * high * wide, -1).T
    planes = np.empty((channels, down, high, across, wide), np.float32)
    step = math.ceil(_BATCH_TILES / across)
    for top in range(0, down, step):
        tiles = windows[top : top + step].reshape(-1, len(matrix)) @ matrix
        tiles = tiles.reshape(-1, across, channels, high, wide)
        planes[:, top : top + step] = tiles.transpose(2, 0, 3, 1, 4)
    return planes.reshape(channels, down * high, -1)[:, : mosaic.shape[0], : mosaic.shape[1]]


def _pattern(layout: Mosaic) -> list[list[Filter]]:
    return [
        [(colour, angle) for colour in colours for angle in angles]
        for colours in layout.colours or (("",),)
        for angles in layout.angles
    ]


def _padded_axis(size: int, period: int, tile: int) -> np.ndarray:
    """Index whole tiles and their margin, repeating the nearest sample of the same filter."""
    index = np.arange(-_MARGIN, math.ceil(size / tile) * tile + _MARGIN)
    beyond = size - period + (index - size) % period
    return np.where(index < 0, index % period, np.where(index < size, index, beyond))


@cache
def _weights(layout: Mosaic) -> np.ndarray:
    """Solve for the (channel, row, column) of a tile the weights on the window around it."""
    pattern, channels = _pattern(layout), mosaic_channels(layout)
    rows, columns = mosaic_period(layout)
    tile = (4 // rows * rows, 4 // columns * columns)
    window = (tile[0] + 2 * _MARGIN, tile[1] + 2 * _MARGIN)
    places = np.indices(window).reshape(2, -1).T - _MARGIN
    filters = [channels.index(pattern[row % rows][column % columns]) for row, column in places]
    samples = np.column_stack([filters, places])
    targets = np.indices((len(channels), *tile)).reshape(3, -1).T
    # The weights on a target's own channel sum to 1, and those on each other channel to 0.
    member = np.eye(len(channels))
    system = np.block(
        [
            [_covariance(samples, samples, channels), member[filters]],
            [member[filters].T, np.zeros_like(member)],
        ]
    )
    wanted = np.vstack([_covariance(samples, targets, channels), member[targets[:, 0]].T])
    solution = np.linalg.solve(system, wanted)[: len(samples)]
    return solution.T.reshape(len(channels), *tile, *window).astype(np.float32)


def _covariance(first: np.ndarray, second: np.ndarray, channels: list[Filter]) -> np.ndarray:
    """Give the generalised covariance between rows of (channel, row, column)."""
    colours, angles = (np.array(values) for values in zip(*channels, strict=True))
    same_colour = colours[:, None] == colours
    malus = np.cos(2 * np.radians(angles[:, None] - angles))
    own = (
        _COLOUR * same_colour
        + (_POLARIZATION + _COLOURED_POLARIZATION * same_colour) * malus
        + _CHANNEL * np.eye(len(channels))
    )
    distance = np.linalg.norm(first[:, None, 1:] - second[:, 1:], axis=-1)
    return -(distance**_SHARED_POWER) - own[first[:, :1], second[:, 0]] * distance**_OWN_POWER
