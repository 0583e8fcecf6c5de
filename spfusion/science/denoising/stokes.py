"""Denoising the Stokes planes, in a space where their noise is the same everywhere."""

from dataclasses import dataclass

import numpy as np

from spfusion.science.curves import interpolate
from spfusion.science.denoising.engine import Engine
from spfusion.science.denoising.noise import Noise
from spfusion.science.denoising.transforms import dct_matrix
from spfusion.science.polarimetry import mix


@dataclass(frozen=True)
class StokesDenoiser:
    """Takes (band, angle, y, x) frames to their denoised (band, component, y, x) Stokes vector.

    The frames' mean goes through the curve whose slope is one over its noise, and the two
    polarized planes are divided by that noise. They stay linear, so weak polarization gains no
    bias. Bands are then mixed into luminance and colour differences, as colour BM3D does.
    """

    engine: Engine
    noise: Noise
    basis: np.ndarray
    """(3, angle): the first planes of `analyser_basis`."""
    solver: np.ndarray

    def __call__(self, frames: np.ndarray, rows: slice) -> np.ndarray:
        bands, curves = mix(self.basis, frames), self._curves()
        for planes, (mean, sigma, stabilised) in zip(bands, curves, strict=True):
            planes[1:] /= interpolate(planes[0], mean, sigma)
            planes[0] = interpolate(planes[0], mean, stabilised, extend=True)

        colours = dct_matrix(len(bands))
        channels = _mix_bands(colours, bands).reshape(-1, *frames.shape[2:])
        channels = self.engine(channels, np.concatenate(self.noise.spectrum), rows)
        bands = _mix_bands(colours.T, channels.reshape(len(bands), 3, *channels.shape[1:]))

        for planes, (mean, sigma, stabilised) in zip(bands, curves, strict=True):
            planes[0] = interpolate(planes[0], stabilised, mean, extend=True)
            planes[1:] *= interpolate(planes[0], mean, sigma)
        return mix(self.solver @ self.basis.T, bands)

    def _curves(self) -> np.ndarray:
        """Give (band, 3, level): values of the first plane, its noise, and those stabilised."""
        mean, sigma = self.noise.intensity * self.basis[0].sum(), self.noise.sigma
        rises = np.diff(mean) * 2 / (sigma[:, 1:] + sigma[:, :-1])
        return np.stack([mean, sigma, np.pad(rises, ((0, 0), (1, 0))).cumsum(axis=1)], axis=1)


def _mix_bands(matrix: np.ndarray, bands: np.ndarray) -> np.ndarray:
    return bands if len(bands) == 1 else mix(matrix, bands.swapaxes(0, 1)).swapaxes(0, 1)
