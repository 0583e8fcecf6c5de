"""The fixed sample of a scene from which its statistics are taken."""

import math

import xarray as xr

from spfusion.science import quality

_SAMPLE_PIXELS = 1 << 16


def sample_pixels(images: xr.Dataset) -> xr.Dataset:
    """Load a regular grid of the pixels that are fit for statistics, along ``pixel``.

    The grid depends on the scene's size alone, never on its chunks. Where every pixel is flagged
    it keeps those that have data, so that such a scene still gets a picture.
    """
    step = math.ceil(math.sqrt(images.sizes["y"] * images.sizes["x"] / _SAMPLE_PIXELS))
    steps = {name: min(step, images.sizes[name]) for name in ("y", "x")}
    grid = images.isel({name: slice(n // 2, None, n) for name, n in steps.items()}).compute()
    pixels = grid.stack(pixel=("y", "x"), create_index=False)
    flags = pixels["quality"].values
    fit = flags & quality.UNFIT == 0
    return pixels.isel(pixel=fit if fit.any() else flags & quality.NO_DATA == 0)
