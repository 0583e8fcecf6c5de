"""The stage from registered frames to the denoised Stokes vector and its flags."""

from typing import Any

import numpy as np
import xarray as xr

from spfusion.science import polarimetry, quality
from spfusion.science.denoising.bm3d import BUILT_IN
from spfusion.science.denoising.engine import over_strips
from spfusion.science.denoising.maps import MapDenoiser
from spfusion.science.denoising.noise import Noise, count_sizes, estimate_noise
from spfusion.science.denoising.reference import REFERENCE, load_package
from spfusion.science.denoising.scales import TWO_SCALES
from spfusion.science.denoising.stokes import StokesDenoiser
from spfusion.science.strips import Array, strip_height
from spfusion.settings.polarization import DenoiseSettings, PolarizationSettings

#: A pixel is too dark under this many standard deviations of a frame's noise, or as many counts.
_DARKEST = 2.0
#: The error that BM3D leaves in S1 and S2, over their noise at low frequencies. Half of it is
#: left on a flat wall, and more in fine texture.
_NOISE_LEFT = 0.15


def denoise(
    registered: xr.Dataset, polarization: PolarizationSettings, settings: DenoiseSettings
) -> xr.Dataset:
    """Solve for the Stokes vector, remove its noise and flag what cannot be trusted.

    Returns
    -------
    xarray.Dataset
        `registered` with ``stokes(band, component, y, x)`` in place of ``polarized``, more flags
        in ``quality``, and the noise model: at each of ``noise_s0(band, level)``, the standard
        deviation ``noise_frame`` of a frame and ``noise_left`` of S1 and S2 as returned, and the
        ``darkest_s0(band)`` that gives a DoLP. Spectral frames pass as they are.
    """
    if "polarized" not in registered:
        return _flag_black(registered)
    solver, noise = polarimetry.stokes_solver(registered, polarization), estimate_noise(registered)
    if settings.engine == "none" or not noise.sigma.all():
        aligned = polarimetry.solve_stokes(registered, polarization)
    else:
        aligned = polarimetry.with_stokes(registered, _stokes(registered, solver, noise, settings))
    model = _noise_model(noise, solver, count_sizes(registered), settings)
    return polarimetry.flag_polarization(aligned.assign(model), polarization)


def _stokes(
    registered: xr.Dataset, solver: np.ndarray, noise: Noise, settings: DenoiseSettings
) -> Array:
    frames = registered["polarized"]
    engine = TWO_SCALES if settings.target == "stokes" else BUILT_IN
    if settings.engine == "reference":
        load_package()
        engine = REFERENCE
        if frames.chunks:  # the package's result depends on its strips, so they are fixed
            frames = frames.chunk(y=strip_height(frames.sizes["x"]))
    denoiser = (
        StokesDenoiser(engine, noise, polarimetry.analyser_basis(registered)[:3], solver)
        if settings.target == "stokes"
        else MapDenoiser.fit(engine, solver, registered)
    )
    return over_strips(denoiser, frames.data, (len(frames), len(solver)), engine.halo)


def _noise_model(
    noise: Noise, solver: np.ndarray, counts: np.ndarray, settings: DenoiseSettings
) -> dict[str, Any]:
    to_s0, to_s1 = solver[0].sum(), np.linalg.norm(solver[1:]) / np.sqrt(2)
    left = noise.sigma if settings.engine == "none" else _left_by_bm3d(noise, counts[:, None])
    limits = _DARKEST * np.maximum(noise.sigma, counts[:, None])
    excess = np.maximum.accumulate(noise.intensity - limits, axis=1)
    darkest = np.array([np.interp(0, *band) for band in zip(excess, limits, strict=True)])
    return {
        "noise_s0": (("band", "level"), noise.intensity * to_s0),
        "noise_frame": (("band", "level"), noise.sigma),
        "noise_left": (("band", "level"), left * to_s1),
        "darkest_s0": ("band", darkest * to_s0),
    }


def _left_by_bm3d(noise: Noise, counts: np.ndarray) -> np.ndarray:
    """Give the noise that stays. Rounding stays whole, unless other noise has dithered it."""
    variance, rounding = noise.sigma**2 * noise.coarse_gain, counts**2 / 12
    dither = (variance - rounding).clip(0) / np.where(counts > 0, counts, 1) ** 2
    return np.sqrt(_NOISE_LEFT**2 * variance + rounding * np.exp(-4 * np.pi**2 * dither))


def _flag_black(registered: xr.Dataset) -> xr.Dataset:
    """Flag the pixels that are black in every band of a scene with no polarizer frames."""
    black = registered["spectral"] <= _DARKEST * registered.coords.get("spectral_step", 0)
    flags = black.all("spectral_band") * np.uint8(quality.TOO_DARK)
    return registered.assign(quality=registered["quality"] | flags)
