"""The fixed sample of 8x8 blocks in which noise is measured."""

import numpy as np
import xarray as xr

from spfusion.science import quality
from spfusion.science.denoising.transforms import PATCH

_BLOCKS_A_SIDE = 80
_LEAST_SHARE = 0.05


def sample_blocks(registered: xr.Dataset) -> np.ndarray:
    """Load a grid of blocks from ``polarized``, as (band, block, angle, 8, 8).

    The grid depends on the scene's size alone. Blocks with flagged pixels are left out, unless
    nearly all have some, as when another band is saturated: then the least flagged stay.
    """
    grid = {name: _block_pixels(registered.sizes[name]) for name in ("y", "x")}
    sample = registered[["polarized", "quality"]].isel(grid).compute()
    blocks, flags = _as_blocks(sample["polarized"].values), _as_blocks(sample["quality"].values)
    gaps = ~np.isfinite(blocks).all(axis=(1, 2))
    has_data = gaps.mean(axis=(1, 2)) < 0.5
    faults = (gaps | (flags & quality.UNFIT > 0)).sum(axis=(1, 2))
    allowed = np.quantile(faults[has_data], _LEAST_SHARE) if has_data.any() else 0
    kept = has_data & (faults <= allowed)
    blocks, gaps = blocks[kept].astype(float), gaps[kept, None, None]
    means = blocks.mean(axis=(3, 4), where=~gaps, keepdims=True)
    return np.where(gaps, means, blocks).swapaxes(0, 1)


def _block_pixels(length: int) -> np.ndarray:
    if length < PATCH:
        return np.pad(np.arange(length), (0, PATCH - length), "symmetric")
    # An odd stride meets every phase of a mosaic or of JPEG's blocks.
    stride = max(5, -(-length // _BLOCKS_A_SIDE) | 1)
    return (np.arange(0, length - PATCH + 1, stride)[:, None] + np.arange(PATCH)).ravel()


def _as_blocks(pixels: np.ndarray) -> np.ndarray:
    """Turn (..., y, x) into (block, ..., 8, 8)."""
    *leading, height, width = pixels.shape
    tiles = pixels.reshape(*leading, height // PATCH, PATCH, width // PATCH, PATCH)
    return np.moveaxis(tiles, (-4, -2), (0, 1)).reshape(-1, *leading, PATCH, PATCH)
