"""BM3D by the authors' `bm3d` package, the optional `denoise.engine: reference`."""

import importlib
import threading
from types import ModuleType

import numpy as np

from spfusion.errors import SpfusionError
from spfusion.science.denoising.engine import Engine
from spfusion.science.denoising.transforms import PATCH

#: The package's search radius and a patch. Its full reach would cost minutes and change little.
_REACH = 27
#: The package fails on images that are not larger than its patch.
_LEAST_SIDE = 2 * PATCH
#: It starts its own threads, and its binary is not known to be re-entrant.
_ONE_AT_A_TIME = threading.Lock()


def load_package() -> ModuleType:
    """Import the package, or say how to get it."""
    try:
        return importlib.import_module("bm3d")
    except (ImportError, OSError) as error:
        raise SpfusionError(
            f"denoise.engine: reference needs the bm3d package ({error}); install "
            "'spfusion[bm3d]', whose licence is non-commercial, or set denoise.engine=fast"
        ) from None


def _each_alone(planes: np.ndarray, variances: np.ndarray, rows: slice) -> np.ndarray:
    height, width = planes.shape[1:]
    growth = [(0, max(_LEAST_SIDE - length, 0)) for length in (height, width)]
    grown = np.pad(planes, [(0, 0), *growth], "symmetric")
    result = np.array([_denoise(*plane) for plane in zip(grown, variances, strict=True)], "f4")
    return result[:, rows, :width]


REFERENCE = Engine(_each_alone, _REACH)


def _denoise(plane: np.ndarray, variances: np.ndarray) -> np.ndarray:
    # The package's limits on patch distance assume a range of about 1.
    scale = max(np.ptp(plane), 1.0)
    noise = np.sqrt(variances[0, 0]) / scale
    if np.ptp(variances):
        noise = _power_spectrum(variances, plane.shape) / scale**2
    package = load_package()
    profile = package.BM3DProfile()
    # Its own choice for white noise. Left to choose for coloured noise, it fails on NumPy 2.4.
    profile.lambda_thr3d, profile.mu2 = 3.0, 0.4
    with _ONE_AT_A_TIME:
        return package.bm3d(plane / scale, noise, profile) * scale


def _power_spectrum(variances: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Give the variance of each Fourier coefficient of the image from that of a patch's DCT."""
    y, x = (np.abs(np.fft.fftfreq(n, 1 / (2 * PATCH))).round().clip(0, PATCH - 1) for n in shape)
    return variances[np.ix_(y.astype(int), x.astype(int))] * np.prod(shape)
