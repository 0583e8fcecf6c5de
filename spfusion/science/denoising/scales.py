"""BM3D as the Stokes planes need it: matched on all three, at full size and at half size.

Groups of small patches leave blotches of coarse noise, which dominate planes as smooth as S1 and
S2. The half-size pass sees that noise as fine, and supplies the result's lowest frequencies.
"""

import cv2
import numpy as np

from spfusion.science.denoising.bm3d import BUILT_IN, two_stages
from spfusion.science.denoising.engine import Engine, within
from spfusion.science.denoising.transforms import PATCH

#: Matching on S0 alone would blur an edge that shows only in polarization.
_GUIDES = 3
#: S1 and S2 come out best with their variance overstated.
_STRENGTH = np.array([1, 1.35, 1.35])
_BLEND = cv2.getGaussianKernel(7, 1.1)
#: The half-size rows that blending and enlarging read beyond their own.
_APRON = len(_BLEND) // 2 + 1


def _two_scales(planes: np.ndarray, variances: np.ndarray, rows: slice) -> np.ndarray:
    height, width = planes.shape[1:]
    variances = variances * np.resize(_STRENGTH, len(planes))[:, None, None]
    fine_rows = slice(max(rows.start - 2 * _APRON, 0), min(rows.stop + 2 * _APRON, height))
    fine = two_stages(planes, variances, fine_rows, _GUIDES)
    coarse_rows = slice(fine_rows.start // 2, (fine_rows.stop + 1) // 2)
    coarse = two_stages(_halve(planes), _halved_noise(variances), coarse_rows, _GUIDES)

    inner = within(rows, fine_rows)
    for plane, change in zip(fine, coarse - _halve(fine), strict=True):
        smooth = cv2.sepFilter2D(change, -1, _BLEND, _BLEND / 2)
        plane[inner] += cv2.resize(smooth, None, fx=2, fy=2)[inner, :width]
    return fine[:, inner]


TWO_SCALES = Engine(_two_scales, 2 * (BUILT_IN.reach + _APRON))


def _halve(planes: np.ndarray) -> np.ndarray:
    """Bin 2x2 pixels, keeping the variance of white noise."""
    height, width = planes.shape[1:]
    if height % 2 or width % 2:
        planes = np.pad(planes, ((0, 0), (0, height % 2), (0, width % 2)), "edge")
    pairs = planes[:, ::2] + planes[:, 1::2]
    return (pairs[..., ::2] + pairs[..., 1::2]) / 2


def _halved_noise(variances: np.ndarray) -> np.ndarray:
    """Give the noise after `_halve`: at half the frequency, and its alias."""
    frequencies = np.arange(PATCH) / 2
    alias = np.sin(np.pi * frequencies / (2 * PATCH))[:, None] ** 2

    def at(where: np.ndarray) -> np.ndarray:
        return np.stack([np.interp(where, range(PATCH), unit) for unit in np.eye(PATCH)], axis=1)

    shares = (1 - alias) * at(frequencies) + alias * at(PATCH - frequencies)
    return shares @ variances @ shares.T
