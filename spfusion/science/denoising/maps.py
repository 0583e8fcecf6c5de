"""The paper's route: BM3D on the DoLP and AoLP maps themselves."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from spfusion.science.denoising.blocks import sample_blocks
from spfusion.science.denoising.engine import Engine
from spfusion.science.denoising.transforms import PATCH, dct_matrix
from spfusion.science.polarimetry import mix

#: Below this a map is clean to the rounding of float32.
_LEAST_SIGMA = 1e-6
_MEDIAN_OF_NORMAL = 0.6745


@dataclass(frozen=True)
class MapDenoiser:
    """Takes (band, angle, y, x) frames to a Stokes vector that has their denoised maps."""

    engine: Engine
    solver: np.ndarray
    sigma: np.ndarray
    """(band, 2): the noise of each map."""

    @classmethod
    def fit(cls, engine: Engine, solver: np.ndarray, registered: xr.Dataset) -> Self:
        """Take each map's sigma from its median coefficient at middle frequencies.

        The lowest hold the scene, and resampling empties the highest.
        """
        maps = _maps(mix(solver, sample_blocks(registered)))
        middle = dct_matrix(PATCH)[2:4]
        sigma = np.zeros((len(maps), 2))
        if maps.size:
            sigma = np.median(np.abs(middle @ maps @ middle.T), axis=(1, 3, 4)) / _MEDIAN_OF_NORMAL
        return cls(engine, solver, sigma.clip(_LEAST_SIGMA).astype(np.float32))

    def __call__(self, frames: np.ndarray, rows: slice) -> np.ndarray:
        stokes = mix(self.solver, frames)
        maps, white = _maps(stokes), np.ones((1, PATCH, PATCH))
        for index, sigma in np.ndenumerate(self.sigma):
            maps[index][rows] = self.engine(maps[index][None] / sigma, white, rows)[0] * sigma
        s0, (dolp, aolp) = stokes[:, 0, rows], maps[:, :, rows].clip(0, 1).swapaxes(0, 1)
        turn = 2 * np.pi * (aolp - 0.5)
        return np.stack([s0, s0 * dolp * np.cos(turn), s0 * dolp * np.sin(turn)], axis=1)


def _maps(stokes: np.ndarray) -> np.ndarray:
    """Give DoLP and AoLP as grey images in [0, 1]. AoLP wraps at 90 degrees, as in the paper."""
    s0, s1, s2 = np.moveaxis(stokes, -3, 0)
    polarized = np.hypot(s1, s2)
    dolp = polarized / np.maximum(np.abs(s0), polarized).clip(1e-30)
    return np.stack([dolp, np.arctan2(s2, s1) / (2 * np.pi) + 0.5], axis=-3)
