"""What a training step sees: crops of the frames, a grid of levels, and edges between levels."""

from collections.abc import Sequence

import numpy as np

from spfusion.science.dbcst.patches import patches_at
from spfusion.science.dbcst.weights import CELL

#: A rough attention is cheap, and teaches the network not to lean on its last digits.
_POINTS = 48
#: D is also scaled by up to this factor, since few real pixels are as polarized as metal.
_GAINS = np.log([0.6, 2.0])
_LEVELS = 6
#: An edge is seen with this many pixels on either side, at least.
_EDGES, _FLANK = 8, 2 * CELL


def draw_crops(
    frames: Sequence[np.ndarray], count: int, side: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Give (crop, input, y, x), and for each crop patches from all over its frame."""
    drawn = [_crop(frames[index], side, rng) for index in rng.integers(len(frames), size=count)]
    crops, patches = map(np.stack, zip(*drawn, strict=True))
    return crops, patches


def draw_levels(texture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give (level of A, level of D, input, y, x): one cell of `texture` at levels from 0 to 1.

    Half of the time the cell is perfectly flat.
    """
    jitter = np.pad(rng.uniform(-0.4, 0.4, (2, _LEVELS - 2)), ((0, 0), (1, 1)))
    levels = np.stack(
        np.meshgrid(*(np.arange(_LEVELS) + jitter) / (_LEVELS - 1), indexing="ij"), -1
    )
    return _textured(levels[..., None, None], texture, rng)


def draw_edges(texture: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Give (edge, input, y, x) bands in which one input steps along x, and its (edge, x) levels."""
    steps = np.arange(2 * _FLANK + CELL) >= _FLANK + rng.integers(CELL, size=(_EDGES, 1))
    left, height, other = rng.random((3, _EDGES, 1))
    stepped = (1.2 * left - 0.1 + steps * (height - 0.5)).clip(0, 1).astype(np.float32)
    pairs = np.stack([stepped, np.broadcast_to(other, stepped.shape)], axis=1)
    pairs[::2] = pairs[::2, ::-1].copy()
    return _textured(pairs[:, :, None], texture, rng), stepped


def draw_plain_patches(levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give the patches of a frame that holds only two of the `levels`, in random shares."""
    two = rng.choice(levels.reshape(-1, *levels.shape[2:]), 2)
    return _patches(np.concatenate(two, axis=2), rng)


def _textured(levels: np.ndarray, texture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    cell = texture[:, :CELL, :CELL]
    detail = (cell - cell.mean(1, keepdims=True)) * max(rng.uniform(-1, 1), 0)
    return (levels + np.tile(detail, -(-levels.shape[-1] // CELL))).clip(0, 1).astype(np.float32)


def _crop(frame: np.ndarray, side: int, rng: np.random.Generator) -> list[np.ndarray]:
    down, across, transpose, invert = 2 * rng.integers(2, size=4) - 1
    frame = frame[:, ::down, ::across]
    frame = frame.swapaxes(1, 2) if transpose > 0 else frame
    top, left = rng.integers(np.subtract(frame.shape[1:], side - 1))
    gain = np.exp(rng.uniform(*_GAINS))
    return [
        np.stack([0.5 + invert * (aolp - 0.5), np.minimum(gain * dolp, 1)]).astype(np.float32)
        for aolp, dolp in (frame[:, top : top + side, left : left + side], _patches(frame, rng))
    ]


def _patches(frame: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return patches_at(frame, rng.integers(frame.shape[1:], size=(_POINTS, 2)).T)
