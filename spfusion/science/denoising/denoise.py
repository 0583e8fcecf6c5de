"""The stage from registered frames to the denoised Stokes vector and its flags."""

import numpy as np
import xarray as xr

from spfusion.science import quality
from spfusion.science.denoising.noise import Noise, count_sizes, estimate_noise
from spfusion.science.polarimetry import flag_polarization, solve_stokes, stokes_solver
from spfusion.settings.polarization import DenoiseSettings, PolarizationSettings

#: A pixel is too dark under this many standard deviations of a frame's noise, or as many counts.
_DARKEST = 2.0


def denoise(
    registered: xr.Dataset, polarization: PolarizationSettings, settings: DenoiseSettings
) -> xr.Dataset:
    """Solve for the Stokes vector, remove its noise and flag what cannot be trusted."""
    if "polarized" not in registered:
        return _flag_dark_bands(registered)
    noise = estimate_noise(registered)
    aligned = solve_stokes(registered, polarization)
    model = _describe(noise, registered, polarization)
    return flag_polarization(aligned.assign(model), polarization)


def _describe(noise: Noise, registered: xr.Dataset, polarization: PolarizationSettings) -> dict:
    solver = stokes_solver(registered, polarization)
    to_s0, amplification = solver[0].sum(), np.linalg.norm(solver[1:]) / np.sqrt(2)
    least = _DARKEST * np.maximum(noise.sigma, count_sizes(registered)[:, None])
    darkest = [
        np.interp(0, np.maximum.accumulate(i - n), n) for i, n in zip(noise.intensity, least)
    ]
    return {
        "noise_s0": (("band", "level"), noise.intensity * to_s0),
        "noise_frame": (("band", "level"), noise.sigma),
        "noise_left": (("band", "level"), noise.sigma * amplification),
        "darkest_s0": ("band", np.multiply(darkest, to_s0)),
    }


def _flag_dark_bands(registered: xr.Dataset) -> xr.Dataset:
    """Flag the pixels that are black in every band of a scene with no polarizer frames."""
    black = _DARKEST * registered.coords.get("spectral_step", 0)
    dark = (registered["spectral"] <= black).all("spectral_band")
    return registered.assign(quality=registered["quality"] | dark * np.uint8(quality.TOO_DARK))
